// The calls that wait for a person, of one run or of all.
// A call keeps its row and its height once it has been decided, and new ones join at the end, so nothing moves.

import { button } from "./acting.js";
import { pagePath, query } from "./api.js";
import { choices, askAboutAll, runOf } from "./deciding.js";
import { h } from "./dom.js";
import { ago, badge, count, decision, label, number, when } from "./format.js";
import { cursorPager, fields, labelChips, planSummary, runLink, value } from "./parts.js";
import { load, mayDecide, remember } from "./state.js";

const UNCERTAIN = "It was running when its process stopped, and may have taken effect. Find out before you retry it.";

/** The page of the inbox for these filters, with its `rows` as they are on show. */
export function waitingCalls(filters) {
  const place = remember(`waiting ${query(filters)}`, { cursors: [] });
  const path = `inbox?${query({ ...filters, cursor: place.cursors.at(-1) })}`;
  const resource = load(path, { slot: `inbox ${filters.run ?? ""}`, live: true });
  const kept = remember(`rows ${path}`, { rows: new Map(), data: null });
  if (resource.current && kept.data !== resource.data) {
    kept.data = resource.data;
    for (const row of kept.rows.values()) row.gone = true;
    for (const call of resource.data.calls) {
      const key = JSON.stringify([call.run, call.id, call.since]);
      kept.rows.set(key, Object.assign(kept.rows.get(key) ?? { key }, { call, gone: false }));
    }
  }
  return { resource, place, kept, rows: [...kept.rows.values()] };
}

const isOpen = (row) => !row.gone && !row.outcome && !row.sending;

export function waitingList({ resource, place, kept, rows }, { withRuns, extra }) {
  const open = rows.filter(isOpen);
  const chosen = open.filter((row) => row.chosen);
  const settled = rows.filter((row) => row.gone);
  const clear = () => settled.forEach((row) => kept.rows.delete(row.key));
  const onchange = (event) => open.forEach((row) => (row.chosen = event.target.checked));
  const all = { checked: open.length > 0 && chosen.length === open.length, indeterminate: chosen.length > 0 && chosen.length < open.length };
  const bar = h(
    ".bar",
    mayDecide() && [
      h("label.tick", h("input", { type: "checkbox", "aria-label": "Select all", ...all, onchange }), h("span.selected", chosen.length ? `${number(chosen.length)} selected` : "Select all")),
      askAboutAll(chosen),
    ],
    h(".actions", extra, button(".clear", ["Clear", h("span", " decided")], clear, { off: !settled.length, "aria-label": "Clear decided" })),
  );
  return h("section.card.waiting", { "aria-label": "Waiting for a decision", tabindex: -1 }, bar, rows.map((row) => rowView(row, withRuns)), cursorPager(place, resource));
}

function rowView(row, withRuns) {
  const { call } = row;
  const { shown } = call;
  const name = withRuns ? `Call ${call.id} of ${call.run}` : `Call ${call.id}`;
  const onchange = (event) => (row.chosen = event.target.checked);
  const box = { type: "checkbox", "aria-label": `Select ${name.toLowerCase()}`, checked: Boolean(row.chosen) && isOpen(row), disabled: !isOpen(row), onchange };
  return h(
    "article.call",
    { key: row.key, tabindex: -1, "aria-label": name, "data-open": isOpen(row) },
    mayDecide() && h("input", box),
    h(
      "header",
      h("h2", h("code", shown.plan ? "A plan" : call.tool), call.kind === "script" && h("span.muted", `#${call.id}`), badge(call.reason)),
      h("p.meta", withRuns && [runLink(call.run), call.kind === "agent" && h("span.chip", "agent"), labelChips(call.labels)], ago(call.since)),
    ),
    h(
      ".body",
      shown.fields && fields(shown.fields),
      shown.choices && h("ul.choices", shown.choices.slice(0, 12).map((text) => h("li", value(text, "Value"))), shown.choices.length > 12 && h("li.muted", `and ${count(shown.choices.length - 12, "more value")}`)),
      shown.plan && h("p", planSummary(shown.plan.summary), shown.plan.incomplete && ". It may be incomplete."),
      call.reason === "uncertain" && h("p.warning", UNCERTAIN),
      call.repeats && h("p.warning", `It repeats call #${call.repeats}, which a failed script has made already.`),
      call.expires && h("p.muted", `It is rejected unless it is decided by ${when(call.expires)}.`),
    ),
    isOpen(row) ? h(".actions.verdict", choices(row)) : h("p.verdict", { role: "status" }, outcome(row)),
  );
}

function outcome(row) {
  const said = (state, text) => h("span", { "data-state": state, title: text }, text);
  if (row.sending) return said("running", "Sent…");
  if (row.outcome) return said(row.outcome.decision === "reject" ? "error" : "done", decision(row.outcome) + (row.outcome.stored ? ". The run has yet to go on." : ""));
  // Someone else has decided, or the script has ended. The record says which.
  const { name, version } = runOf(row.call);
  const record = row.call.kind === "script" && !row.call.id.includes(".") && load(pagePath(name, `/calls/${row.call.id}`, { seen: version }));
  if (!record?.data) return said("new", "No longer waits");
  return said("new", decision(record.data) ? `${decision(record.data)}, elsewhere` : `No longer waits here: ${label(record.data.state)}`);
}
