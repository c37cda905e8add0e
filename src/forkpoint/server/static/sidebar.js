// All the runs, as trees.

import { fill, h, region } from "./dom.js";
import { brief, count, dot } from "./format.js";
import { virtualList } from "./list.js";
import { inTreeOrder, link, route, store } from "./model.js";

const DEEPEST_INDENT = 6;
const CONNECTIONS = { live: ["done", "Live"], connecting: ["new", "Connecting…"], reconnecting: ["error", "Reconnecting…"] };

export const brand = () => h(".brand", h("img", { src: "static/icon.svg", alt: "" }), "forkpoint");

export function sidebar() {
  const list = virtualList({
    label: "Runs",
    rowHeight: 32,
    key: (row) => row.run.name,
    open: (row) => (location.hash = link(row.run.name)),
    draw: ({ run, depth }) => [
      depth > 0 && h("span.elbow", { style: { marginLeft: `${Math.min(depth, DEEPEST_INDENT) * 14 - 11}px` } }),
      dot(run.status),
      h(run.name === route().name ? "span.name.current" : "span.name", shortName(run, depth)),
      h("span.muted", brief(run.updated)),
    ],
  });
  const search = h("input", { type: "search", placeholder: "Filter runs", "aria-label": "Filter runs", oninput: update });
  const paused = h("button.toggle", { type: "button", "aria-pressed": "false", onclick: togglePaused });
  const connection = region("span.connection");
  const total = h("span");
  const element = h(
    "nav.sidebar",
    { "aria-label": "Runs" },
    brand(),
    h(".filters", search, paused),
    list.element,
    h("footer.muted", connection.element, total),
  );
  connection.element.role = "status";
  let current;

  function togglePaused() {
    paused.ariaPressed = String(paused.ariaPressed !== "true");
    update();
  }

  function update() {
    const runs = [...store.runs.values()];
    const waiting = runs.filter((run) => run.status === "paused");
    const wanted = search.value.trim().toLowerCase();
    const shown = (paused.ariaPressed === "true" ? waiting : runs).filter((run) => run.name.toLowerCase().includes(wanted));
    const name = route().name;
    list.show(inTreeOrder(shown), name === current ? undefined : name);
    current = store.runs.has(name) ? name : undefined;
    fill(paused, `${waiting.length.toLocaleString("en")} paused`);
    fill(total, shown.length < runs.length && `${shown.length.toLocaleString("en")} of `, count(runs.length, "run"));
    const [state, label] = CONNECTIONS[store.connection];
    connection.show(label, () => [h("span.dot", { "data-state": state }), label]);
    document.title = `${waiting.length ? `(${waiting.length}) ` : ""}${current ? `${current} · ` : ""}forkpoint`;
  }

  return { element, update, search };
}

/** Under its parent, a branch need not repeat the parent's name. */
function shortName(run, depth) {
  const prefix = `${run.parent}.`;
  return depth > 0 && run.name.startsWith(prefix) ? run.name.slice(prefix.length) || run.name : run.name;
}
