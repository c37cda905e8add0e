// Questions that are asked before something is done.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { link, store } from "./model.js";

/** Stays open, showing why, until `submit` succeeds or the person gives up. */
export function ask({ title, about, label, input, action, danger = false, submit }) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = h(danger ? "button.danger" : "button.primary", action);
  const dismiss = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const form = h(
    "form",
    { onsubmit },
    h("h2", title),
    h("p.muted", about),
    input && h("label", label, input),
    problem,
    h(".actions", dismiss, confirm),
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);

  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaDisabled === "true") return;
    confirm.ariaDisabled = "true";
    try {
      await submit(input?.value);
      dialog.close();
    } catch (error) {
      fill(problem, error.message);
    } finally {
      confirm.ariaDisabled = null;
    }
  }

  document.body.append(dialog);
  dialog.showModal();
}

export function askToFork(name, at = null) {
  ask({
    title: at === null ? "Fork this run" : `Fork at position ${at}`,
    about: `The branch starts from the state ${at === null ? "as it is now" : "just after that moment"}. No finished call runs again.`,
    label: "Name of the branch",
    input: h("input", { placeholder: "Optional", maxlength: 200, spellcheck: "false" }),
    action: "Fork",
    async submit(chosen) {
      const branch = await api.post(name, "/fork", { name: chosen.trim() || null, at });
      if (!store.runs.has(branch.name)) store.runs.set(branch.name, branch);
      location.hash = link(branch.name);
    },
  });
}
