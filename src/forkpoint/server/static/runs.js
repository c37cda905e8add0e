// The runs of the store, newest first. The server searches and counts them.

import { button } from "./acting.js";
import { query } from "./api.js";
import { h } from "./dom.js";
import { ago, badge, count, number } from "./format.js";
import { labelFilters, unreadNote } from "./inbox.js";
import { cursorPager, empty, loaded, runLink, search, toggles } from "./parts.js";
import { amend, load, remember } from "./state.js";

const STATUSES = { paused: "Paused", running: "Running", interrupted: "Interrupted", error: "Failed", done: "Done" };

export function runsView({ text, status, label }) {
  const filters = { text, status, label };
  const place = remember(`runs ${query(filters)}`, { cursors: [] });
  const runs = load(`page/runs?${query({ ...filters, cursor: place.cursors.at(-1) })}`, { slot: "runs", live: true });
  const counts = runs.data?.counts ?? {};
  const all = Object.values(counts).reduce((sum, each) => sum + each, 0);
  const option = (key, name, total) => [key, [name, " ", h("span.muted", number(total ?? 0))]];
  const options = [option("", "All", all), ...Object.entries(STATUSES).map(([key, name]) => option(key, name, counts[key]))];
  const nothing = text || status || label.length ? empty("No run passes these filters") : empty("No runs yet", h("p", "They appear here as soon as any process writes to this store."));

  function row(run) {
    const chip = (pair) => button(".chip", pair, () => amend({ label: [...new Set([...label, pair])] }), { title: "Filter by this label" });
    return h(
      "li",
      { key: `${run.kind} ${run.name}` },
      h(".about", runLink(run.name), run.kind === "agent" && h("span.chip", "agent"), Object.entries(run.labels).map((pair) => chip(pair.join("=")))),
      h("span.muted.detail", run.pending ? count(run.pending, "call waits", "calls wait") : run.parent !== null && `branch of ${run.parent}`),
      h("span.state", badge(run.status)),
      h("span.muted.end", ago(run.updated)),
    );
  }

  return h(
    ".page",
    h(".heading", h("h1", "Runs"), h("p.muted", "Newest first")),
    h(".filters", search("Filter by name", text, (typed) => amend({ text: typed })), toggles("Status", status, options, (chosen) => amend({ status: chosen })), labelFilters(label)),
    loaded(runs, (data) => [
      data.runs.length || place.cursors.length ? h(".card", h("ul.runs", { "aria-label": "Runs" }, data.runs.map(row)), cursorPager(place, runs)) : nothing,
      unreadNote(data),
    ]),
  );
}
