// The one dialog that is open: a question before an action, or a call in full.

import { action, button } from "./acting.js";
import { h } from "./dom.js";
import { redraw } from "./state.js";

let open = null;
let count = 0;

/** `content` is a view, and so can load what it shows. */
export function show(title, content, selector = "") {
  open = { key: count++, title, content, selector, opener: open?.opener ?? document.activeElement };
  redraw();
  return open;
}

export function closeDialog(dialog = open) {
  if (!open || dialog !== open) return;
  open = null;
  redraw();
  queueMicrotask(() => (dialog.opener.isConnected ? dialog.opener : dialog.holder)?.focus({ preventScroll: true }));
}

/**
 * Asks before an action. `submit` is given the form's values and the options for `act`, and gives its reply.
 * What it acts on is fixed when the question is asked. Closing the dialog does not call back a request that has
 * been sent, so a notice goes on showing it; only `then` is left out.
 */
export function ask({ title, about, content, confirm, danger, values = {}, ready, submit, then }) {
  let busy = false;
  let problem = "";

  async function onsubmit(event) {
    event.preventDefault();
    if (busy || ready?.() === false) return;
    [busy, problem] = [true, ""];
    const explain = (text) => open === dialog && Boolean((problem = text));
    const reply = await submit(values, { explain });
    busy = false;
    if (reply && open === dialog) {
      closeDialog();
      then?.(reply);
    }
    redraw();
  }

  const dialog = show(title, () =>
    h(
      "form",
      { onsubmit },
      h(".body", about && h("p.muted", about), content?.(values)),
      problem && h("p.problem", { role: "alert" }, problem),
      h(
        ".actions",
        busy && h("span.muted", "Sent. Closing this does not stop it."),
        button("", "Close", () => closeDialog(dialog)),
        action(danger ? ".danger" : ".primary", confirm, null, { type: "submit", off: busy || ready?.() === false }),
      ),
    ),
  );
}

/** A labelled control for one of a dialog's values. */
export function input(selector, label, values, name, attributes = {}, ...children) {
  const oninput = (event) => (values[name] = event.target.value);
  return h("label", label, h(selector, { value: values[name] ?? "", oninput, "aria-label": label, ...attributes }, children));
}

export function tick(label, values, name) {
  const onchange = (event) => (values[name] = event.target.checked);
  return h("label.tick", h("input", { type: "checkbox", checked: Boolean(values[name]), onchange }), h("span", label));
}

/** For `submit`: whether a text is JSON. If not, the dialog says why. */
export function isJson(text, { explain }) {
  try {
    JSON.parse(text);
    return true;
  } catch (error) {
    explain(`That is not JSON: ${error.message}`);
    return false;
  }
}

export function dialogView() {
  const dialog = open;
  if (!dialog) return null;
  function onmount(element) {
    dialog.holder = dialog.opener.parentElement?.closest("[tabindex]") ?? document.querySelector("main");
    element.showModal();
  }
  function oncancel(event) {
    event.preventDefault();
    closeDialog(dialog);
  }
  const attributes = { key: dialog.key, "aria-labelledby": "dialog-title", onmount, oncancel, onclose: oncancel };
  return h(`dialog${dialog.selector}`, attributes, h("h2", { id: "dialog-title" }, dialog.title), dialog.content());
}
