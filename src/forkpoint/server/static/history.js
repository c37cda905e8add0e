// Every position of a run, as a place to fork.

import { runPath } from "./api.js";
import { askToFork } from "./changing.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { virtualList } from "./list.js";
import { loaded, pager } from "./parts.js";
import { load, mayDoAll, remember } from "./state.js";

const PAGE = 1000;

export function historyView(run) {
  const place = remember(`history ${run.name}`, { start: 0 });
  const version = Math.min(run.upto, place.start + PAGE);
  const history = load(runPath(run.name, "/history", { after: place.start, limit: PAGE }), { slot: `history ${run.name}`, version });
  const forks = mayDoAll() && run.kind === "script";
  const draw = (moment) => [
    h("span.end.muted", moment.position),
    h("span.kind", { "data-kind": moment.kind }, moment.kind),
    h(moment.position < run.own_from ? "span.muted" : "span", moment.summary),
    h("span.offer", { "aria-hidden": "true" }, forks && "Fork here"),
    h("span.muted.clock", clock(moment.time)),
  ];
  const open = (moment) => forks && askToFork(run, moment.position);
  return h(
    "section.card.history",
    h("header", h("h2", "History"), forks && h("span.muted", "Choose any moment to fork the run from just after it.")),
    loaded(history, ({ moments }) => virtualList({ id: `history-${place.start}`, label: "History", items: moments, rowHeight: 32, rowsShown: 17, draw, open })),
    pager(place, PAGE, run.upto),
  );
}
