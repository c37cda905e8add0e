// The record: every call, who decided on it and when, and edits as before and after.

import { pagePath, runPath } from "./api.js";
import { saveButton } from "./attachments.js";
import { h } from "./dom.js";
import { badge, count, decision, number, when } from "./format.js";
import { fields, loaded, pager, search, toggles, value } from "./parts.js";
import { load, remember } from "./state.js";

const PAGE = 100;
// Without this mark, Excel does not read a CSV file as UTF-8.
const BYTE_ORDER_MARK = "\ufeff";

export function recordView(run) {
  const filter = remember(`record ${run.name}`, { text: "", only: "", start: 0 });
  const path = pagePath(run.name, "/record", { ...filter, text: filter.text.trim(), limit: PAGE });
  const record = load(path, { slot: `record ${run.name}`, version: run.version });
  const set = (name) => (chosen) => Object.assign(filter, { [name]: chosen, start: 0 });
  const save = (label, from, ending, prefix) => saveButton("", label, from, run.name + ending, prefix);
  const cancels = run.scripts.filter((script) => script.error?.type === "Cancelled");
  return h(
    "section.card.record",
    { "aria-label": "Record" },
    h(
      ".bar",
      h("h2", record.data ? (record.data.total < record.data.all ? `${number(record.data.total)} of ` : "") + count(record.data.all, "call") : "Calls"),
      h(".actions", save("Download CSV", runPath(run.name, "/calls", { format: "csv" }), ".csv", BYTE_ORDER_MARK), save("Download for replay", runPath(run.name, "/export"), ".forkpoint")),
    ),
    h(".filters", search("Filter the record", filter.text, set("text")), toggles("Kind of call", filter.only, [["", "All"], ["effects", "Effects"], ["decided", "Decided"]], set("only"))),
    loaded(record, ({ calls, total }) => [
      calls.length ? h("ol.entries", { "aria-label": "Calls" }, calls.map(entry)) : h("p.empty", "No calls"),
      pager(filter, PAGE, total),
    ]),
    cancels.map((script) => h("p.event", `Script ${script.number} was cancelled${script.cancelled_by ? ` by ${script.cancelled_by}` : ""}, ${when(script.ended)}.`)),
  );
}

function entry(call) {
  const source = { record: `From the record of call #${call.earlier}`, stand_in: "Made-up result", decision: "Given in its place" }[call.source] ?? "Result";
  return h(
    "li",
    h(".what", h("p", h("code.tool-name", call.tool), h("span.muted", ` #${call.id}`)), h("p", badge(call.state, call.decision === "reject" ? "rejected" : undefined), call.reverted && badge("new", "reverted"))),
    h(".body", fields(call.fields), call.result !== null && h("dl.fields", h(".field.long", h("dt", call.state === "failed" ? "Error" : source), h("dd", value(call.result, "Result"))))),
    h(".who", h("p", decision(call) || h("span.muted", call.ended ? "Needed no decision" : "No decision")), h("p.muted", when(call.decided ?? call.asked))),
  );
}
