// The side panel that shows one call in full.

import * as api from "./api.js";
import { askToFork } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { badge, block, clock, coloured, duration, visible } from "./format.js";

const DECISIONS = { approve: "Approved", edit: "Edited", reject: "Rejected", results: "Answered", retry: "Retried" };

export function callPanel() {
  const content = h(".content");
  const closer = h("button.close", { type: "button", "aria-label": "Close", onclick: close }, "×");
  const element = h("aside.panel", { "aria-label": "Call", tabindex: -1, hidden: true }, closer, content);
  let shown = null;
  let opener = null;

  async function update() {
    if (!shown || shown.version === JSON.stringify(shown.call)) return;
    const wanted = (shown = { ...shown, version: JSON.stringify(shown.call) });
    const drawn = await api.get(wanted.name, `/calls/${wanted.call.id}`).then(
      (whole) => details(wanted.name, whole),
      (error) => h("p.problem", error.message),
    );
    if (shown === wanted) fill(content, drawn);
  }

  function close() {
    if (element.contains(document.activeElement)) opener?.focus();
    [shown, element.hidden] = [null, true];
    fill(content);
  }

  /** The handlers for a list of one run's calls. */
  function of(name) {
    function follow(call) {
      if (element.hidden) return;
      shown = { name, call };
      update();
    }
    function open(call) {
      [opener, element.hidden] = [document.activeElement, false];
      follow(call);
      if (!matchMedia("(hover: hover)").matches || opener.matches(":focus-visible")) element.focus();
    }
    return { open, follow };
  }

  return { element, update, close, of };
}

function details(name, call) {
  const facts = [
    ["Asked", clock(call.asked)],
    call.started > call.asked && ["Waited", duration(call.started - call.asked)],
    call.started && call.ended && ["Ran for", duration(call.ended - call.started)],
    !call.started && call.ended && ["Settled", `${clock(call.ended)}, without running the tool`],
    call.attempts > 1 && ["Attempts", String(call.attempts)],
    call.line && ["Line", String(call.line)],
    call.decision && ["Decision", DECISIONS[call.decision] + (call.decided_by ? ` by ${visible(call.decided_by)}` : "")],
    call.source === "record" && ["Answered", `from the record of call #${call.earlier}`],
    call.reverted && ["Reverted", "Its effect has been taken back"],
  ];
  const outcome = call.state === "failed" ? "Error" : call.state === "staged" ? "Made-up result" : "Result";
  return [
    h("h2", h("code", visible(call.tool)), h("span.muted", `#${call.id}`), badge(call.state)),
    h("dl", facts.map((fact) => fact && [h("dt", fact[0]), h("dd", fact[1])])),
    h("h3", "Arguments"),
    block(".value", "Arguments", coloured(call.args_text)),
    call.decision === "edit" && [h("h3", "Before the edit"), block(".value", "Before the edit", coloured(call.original_args_text))],
    call.result_text !== null && [h("h3", outcome), block(".value", outcome, coloured(call.result_text))],
    h(
      ".actions",
      button("", "Fork where it was asked…", () => askToFork(name, call.position)),
      call.end_position && button("", "Fork after it…", () => askToFork(name, call.end_position)),
    ),
  ];
}
