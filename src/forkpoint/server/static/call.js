// One call in full.

import { action, button } from "./acting.js";
import { pagePath } from "./api.js";
import { askToFork } from "./changing.js";
import { closeDialog, show } from "./dialogs.js";
import { h } from "./dom.js";
import { badge, decision, duration, when } from "./format.js";
import { block, fields, loaded } from "./parts.js";
import { load, mayDoAll } from "./state.js";

const STATES = {
  cut_off: "It started, and its script ended before its result came. It may have taken effect.",
  withdrawn: "Its script ended before it started, so it had no effect.",
  staged: "It was only planned, and its result is made up.",
};

export function showCall(run, id) {
  const content = () => loaded(load(pagePath(run.name, `/calls/${id}`, { seen: run.version }), { live: true }), (call) => details(run, call));
  show(`Call ${id} of ${run.name}`, () => [button(".close", "×", () => closeDialog(), { "aria-label": "Close" }), h(".body", content())], ".drawer");
}

function details(run, call) {
  const facts = [
    ["Asked", when(call.asked) + (call.line ? `, on line ${call.line}` : "")],
    ["Decision", decision(call) && decision(call) + (call.decided ? `, ${when(call.decided)}` : "")],
    ["Waited", call.started > call.asked && duration(call.started - call.asked)],
    ["Ran for", call.started && call.ended && duration(call.ended - call.started)],
    ["Settled", !call.started && call.ended && `${when(call.ended)}, without running the tool`],
    ["Attempts", call.attempts > 1 && call.attempts],
    ["Answered", call.source === "record" && `from the record of call #${call.earlier}`],
    ["Reverted", call.reverted && "Its effect has been taken back"],
    ["Key", call.idempotency_key && h("code", call.idempotency_key)],
  ];
  const outcome = call.state === "failed" ? "Error" : call.state === "staged" ? "Made-up result" : "Result";
  return [
    h("p.title", h("code.tool-name", call.tool), badge(call.state), call.read_only && h("span.chip", "read only")),
    STATES[call.state] && h("p", STATES[call.state]),
    h("dl.results", facts.map(([name, text]) => text && [h("dt", name), h("dd", text)])),
    h("h3", call.decision === "edit" ? "Arguments, before and after the edit" : "Arguments"),
    fields(call.fields),
    call.result_text !== null && [h("h3", outcome), block(".value.sunken", outcome, call.result_text)],
    mayDoAll() &&
      run.kind === "script" &&
      h(
        ".actions",
        call.fork_before && action("", "Fork before it…", () => askToFork(run, call.fork_before, call)),
        call.end_position && action("", "Fork after it…", () => askToFork(run, call.end_position)),
      ),
  ];
}
