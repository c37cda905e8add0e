// The page of one run: its heading, and the chosen view.

import { action } from "./acting.js";
import { pagePath } from "./api.js";
import { branchesView } from "./branches.js";
import { askToCancel, askToDelete, askToFork } from "./changing.js";
import { compareView } from "./compare.js";
import { h } from "./dom.js";
import { badge, count, when } from "./format.js";
import { historyView } from "./history.js";
import { empty, labelChips, loaded, runLink } from "./parts.js";
import { planView } from "./plan.js";
import { recordView } from "./record.js";
import { scriptsView } from "./scripts.js";
import { link, load, mayDoAll } from "./state.js";

const VIEWS = new Map([
  ["scripts", ["Scripts", scriptsView]],
  ["plan", ["Plan", planView]],
  ["branches", ["Branches", branchesView]],
  ["compare", ["Compare", compareView]],
  ["record", ["Record", recordView]],
  ["history", ["History", historyView]],
]);
const LANGUAGES = { javascript: "JavaScript", python: "Python" };

/** The server sends only the scripts and calls that have changed. */
function merge(before, { scripts: changed, ...run }) {
  const { scripts, calls } = run.after ? before : { scripts: [], calls: new Map() };
  for (const { calls: news, ...fields } of changed) {
    if ((scripts.at(-1)?.position ?? 0) < fields.position) scripts.push({ position: fields.position, calls: [], number: scripts.length + 1 });
    const script = Object.assign(scripts.findLast((each) => each.position === fields.position), fields, { upto: run.upto });
    for (const call of news) {
      if (calls.has(call.id)) Object.assign(calls.get(call.id), call);
      else script.calls.push(calls.set(call.id, call).get(call.id));
    }
  }
  return { ...run, scripts, calls };
}

export function runView(place) {
  const resume = (known) => pagePath(place.run, "", { after: known.upto, seen: known.version });
  const resource = load(pagePath(place.run), { live: true, resume, merge });
  if (resource.error?.status === 404) return h(".page", empty("No such run", h("p", resource.error.message), h("a", { href: link({ view: "runs" }) }, "See all runs")));
  const key = VIEWS.has(place.view) ? place.view : "scripts";
  const run = resource.data;
  return h(
    ".run",
    { key: `${place.run} ${run?.created}` },
    run && heading(run, key),
    h(".page", { key }, loaded(resource, () => VIEWS.get(key)[1](run, place))),
  );
}

function heading(run, view) {
  const tab = ([key, [label]]) => h("a", { href: link({ run: run.name, view: key }), "aria-current": key === view && "page" }, label);
  const unfinished = ["running", "paused", "interrupted"].includes(run.status) || run.committing;
  const facts = [LANGUAGES[run.language], count(run.scripts.length, "script"), count(run.calls.size, "call"), `updated ${when(run.updated)}`];
  return h(
    "header.top",
    h(
      ".title",
      h("h1", run.name),
      h("span.state", badge(run.status)),
      mayDoAll() &&
        h(
          ".actions",
          run.kind === "script" && action("", "Cancel script…", () => askToCancel(run), { off: !unfinished }),
          run.kind === "script" && action("", "Fork…", () => askToFork(run), { off: !run.position }),
          action("", "Delete…", () => askToDelete(run)),
        ),
    ),
    h(
      "p.meta",
      run.kind === "agent" && h("span.chip", "agent"),
      run.staged && badge("staged", "staged"),
      run.committed && badge("done", "committed"),
      labelChips(run.labels),
      run.parent !== null && h("span", "Branch of ", runLink(run.parent, "branches")),
      h("span.facts", facts.filter(Boolean).join(" · ")),
    ),
    h("nav.tabs", { "aria-label": "Views" }, [...VIEWS].map(tab)),
  );
}
