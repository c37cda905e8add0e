// Runs side by side, from where they part. The server compares whole values, and sends the places that differ.

import { button } from "./acting.js";
import { pagePath, query } from "./api.js";
import { showCall } from "./call.js";
import { tick } from "./dialogs.js";
import { h } from "./dom.js";
import { badge, count, dot, label, number } from "./format.js";
import { empty, loaded, runLink } from "./parts.js";
import { link, load, remember } from "./state.js";

const MOST = 50;
const CALLS = 50;

/** A run's branches, or else its siblings. A run that waits while its branches go on has nothing to show. */
function relatives(run, family) {
  const children = family.filter((each) => each.parent === run.name);
  if (children.length) return children.length > 1 && run.status === "paused" ? children : [run, ...children];
  const siblings = family.filter((each) => each.parent === run.parent);
  return siblings.length > 1 ? siblings : family.filter((each) => each.name === run.parent || each.name === run.name);
}

export function compareView(run, place) {
  return loaded(load(pagePath(run.name, "/family", { limit: 200 }), { live: true }), ({ runs }) => {
    const names = place.with.length > 1 ? place.with : relatives(run, runs).map((each) => each.name);
    const version = runs.filter((each) => names.includes(each.name)).map((each) => each.version + each.status).join();
    return names.length > 1 ? comparison(run, names, version) : empty("There is nothing to compare it with", h("p", "Fork this run, and its branches appear here side by side."));
  });
}

function comparison(run, names, version) {
  const state = remember(`compare ${run.name}`, { limit: CALLS, only: false });
  const path = `page/compare?${query({ run: names.slice(0, MOST), limit: state.limit, only_differences: state.only })}`;
  return loaded(load(path, { slot: `compare ${run.name}`, version }), ({ runs, shared, rows, calls, more, differing }) => {
    const excerpt = (cell) => cell && h("code", cell[0], cell[1] && h("mark", cell[1]), cell[2]);
    const heading = (name, differs) => h("th", { scope: "row" }, name, differs && h("span.differs", "differs"));
    const part = ({ name, differs, cells }) => h("tr", { key: name, "data-differs": differs }, heading(name, differs), cells.map((cell) => h("td", excerpt(cell) || h("span.muted", "None"))));

    function callRow({ id, states, asked, result }) {
      const differs = asked.differs || result.differs || new Set(states).size > 1;
      const cell = (each, index) =>
        h("td", states[index] ? button(".pair", [dot(states[index]), h("span", excerpt(asked.cells[index]), h("span.muted", "→ ", (states[index] !== "staged" && excerpt(result.cells[index])) || label(states[index])))], () => showCall(each, id)) : h("span.muted", "No such call"));
      return h("tr", { key: id, "data-differs": differs }, heading(`Call ${id}`, differs), runs.map(cell));
    }

    const about = `${shared ? `The same up to position ${shared}` : "They share no history"} · ${count(differing, "call differs", "calls differ")}`;
    return h(
      "section.card.compare",
      { "aria-label": "Side by side" },
      h(
        ".bar",
        h(".summary", h("h2", names.length > MOST ? `The first ${MOST} of ${number(names.length)} runs` : `${count(runs.length, "run")} side by side`), h("p.muted", about)),
        h(".actions", tick("Only calls that differ", state, "only"), h("a.button", { href: link({ run: run.name, view: "branches" }) }, "Choose branches")),
      ),
      h(
        ".scroller",
        { tabindex: 0, role: "group", "aria-label": "Comparison" },
        h(
          "table",
          { style: { "--columns": runs.length } },
          h("thead", h("tr", h("td"), runs.map((each) => h("th", { scope: "col" }, runLink(each.name), " ", badge(each.status))))),
          h("tbody", rows.filter((row) => row.name !== "Script").map(part), calls.map(callRow), rows.filter((row) => row.name === "Script" && row.differs).map(part)),
        ),
      ),
      more > 0 && h(".pager", h("span.muted", `${count(more, "more call")}`), button("", "Show more", () => (state.limit += CALLS), { off: state.limit >= 1000 })),
    );
  });
}
