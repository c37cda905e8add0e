// Every position of a run, as a place to fork.

import { askToFork } from "./dialogs.js";
import { h } from "./dom.js";
import { clock, visible } from "./format.js";
import { virtualList } from "./list.js";
import { History } from "./model.js";

export function historyView({ name }) {
  let forkedAt = 0;
  const list = virtualList({
    label: "History",
    rowHeight: 32,
    open: (moment) => askToFork(name, moment.position),
    draw: (moment) => [
      h("span.end.muted", String(moment.position)),
      h("span.kind", { "data-kind": moment.kind }, moment.kind),
      h(moment.position <= forkedAt ? "span.summary.muted" : "span.summary", visible(moment.summary)),
      h("span.offer", { "aria-hidden": "true" }, "Fork here"),
      h("span.muted", clock(moment.time)),
    ],
  });
  const history = new History(name, () => list.show(history.moments));
  const about = h("header", h("h2", "History"), h("span.muted", "Choose any moment to fork the run from just after it."));

  function update(run) {
    forkedAt = run.forked_at ?? 0;
    history.sync();
  }

  return { element: h(".card.history", about, list.element), update };
}
