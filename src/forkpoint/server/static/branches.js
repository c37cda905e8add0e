// A run's family as a tree: what sets each branch apart, what came of it, and what can be done with it.

import { act, action, button } from "./acting.js";
import { pagePath } from "./api.js";
import { askToRevert } from "./changing.js";
import { ask } from "./dialogs.js";
import { h } from "./dom.js";
import { badge, count, tally } from "./format.js";
import { empty, loaded, pager, planSummary } from "./parts.js";
import { go, link, load, mayDecide, mayDoAll, remember } from "./state.js";

const PAGE = 100;
const DEEPEST = 6;

export function branchesView(run) {
  const place = remember(`branches ${run.name}`, { start: 0, chosen: new Set() });
  const family = load(pagePath(run.name, "/family", { start: place.start, limit: PAGE }), { slot: `family ${run.name}`, live: true });
  return loaded(family, ({ runs, total }) => {
    // A deleted branch keeps its row, so that the others' buttons stay where they are.
    const { rows } = remember(`tree ${run.name} ${place.start}`, { rows: [] });
    if (family.current) keepRows(rows, runs);
    if (total < 2 && rows.length < 2) return empty("This run has no branches", h("p", "Fork it now, or from any call or moment of its history."));
    const chosen = runs.filter((each) => place.chosen.has(each.name));
    const compare = () => go({ run: run.name, view: "compare", with: chosen.map((each) => each.name) });
    return h(
      "section.card",
      { "aria-label": "Branches", tabindex: -1 },
      h(
        ".bar",
        h("h2", `${count(total, "run")} in this family`),
        h(
          ".actions",
          button("", chosen.length > 1 ? `Compare ${chosen.length}` : "Compare", compare, { off: chosen.length < 2 }),
          mayDoAll() && action("", "Drop…", () => askToDrop(chosen), { off: !chosen.length }),
        ),
      ),
      h("ul.tree", rows[0]?.is_branch && rows[0].parent === null && !place.start && h("li.lost.muted", "Their parent has been deleted."), rows.map((each) => row(each, run, runs, place))),
      pager(place, PAGE, total),
    );
  });
}

function keepRows(rows, runs) {
  const keyOf = (run) => `${run.created} ${run.name}`;
  const known = new Map(rows.map((row) => [keyOf(row), Object.assign(row, { gone: true })]));
  let previous;
  for (const run of runs) {
    if (!known.has(keyOf(run))) rows.splice(rows.indexOf(previous) + 1, 0, known.set(keyOf(run), { depth: run.depth }).get(keyOf(run)));
    previous = known.get(keyOf(run));
    Object.assign(previous, run, { gone: false, depth: previous.depth });
  }
}

function row(branch, current, runs, { chosen }) {
  const { name, cause, plan, effects, gone } = branch;
  const onchange = (event) => (event.target.checked ? chosen.add(name) : chosen.delete(name));
  const short = branch.parent !== null && name.startsWith(`${branch.parent}.`) ? name.slice(branch.parent.length + 1) : name;
  const happened = Object.keys(effects).length > 0;
  const winner = runs.find((each) => (each.committed || each.adopted) && each.fork === branch.fork);
  const verdict = branch.committed ? "committed" : branch.adopted ? "adopted" : plan && "staged";
  const planLink = h("a.button.small", { href: link({ run: name, view: "plan" }) }, winner || !mayDecide() || !["done", "error"].includes(branch.status) ? "See plan" : "Review and commit");
  return h(
    "li",
    { key: `${branch.created} ${name}`, "aria-label": name, "aria-current": name === current.name && "true", "data-gone": gone, tabindex: -1, style: { "--depth": Math.min(branch.depth, DEEPEST) } },
    h("input", { type: "checkbox", "aria-label": `Select ${name}`, checked: chosen.has(name) && !gone, disabled: gone, onchange }),
    h(
      ".who",
      branch.depth > 0 && h("span.elbow"),
      h(".lines", h("a.name", { href: link({ run: name }), title: name }, short), h("p.cause", { title: cause?.text }, cause ? [h("span.muted", `${cause.kind} `), h("code", cause.text)] : h("span.muted", branch.is_branch ? "an unchanged copy" : "the original"))),
    ),
    h(".state", gone ? badge("new", "dropped") : [badge(branch.status), verdict && badge(verdict === "staged" ? "staged" : "done", verdict)]),
    h(
      ".lines.came",
      h("code", { title: branch.outcome }, branch.outcome),
      h("p.muted", plan ? [`Plans ${planSummary(plan.summary)}`, plan.incomplete && ". It may be incomplete."] : happened ? `Effects: ${tally(effects)}` : "No effects of its own"),
    ),
    h(
      ".actions",
      !gone && [
        plan && planLink,
        mayDoAll() && branch.kind === "agent" && branch.parent !== null && !winner && !plan && action(".small", "Adopt…", () => askToAdopt({ ...branch }), { off: branch.status !== "done" }),
        mayDoAll() && happened && action(".small", "Revert…", () => askToRevert({ ...branch }, effects, 0)),
      ],
    ),
  );
}

function askToAdopt(branch) {
  ask({
    title: `Adopt ${branch.name}`,
    about: `${branch.parent} takes on this branch's conversation and variables, and goes on from there. Other branches stay, with any effects that they have had.`,
    confirm: "Adopt",
    submit: (_, options) => act(`Adopt ${branch.name}.`, branch, "/adopt", undefined, options),
  });
}

function askToDrop(branches) {
  const effects = ({ effects: own }) => Object.keys(own).length > 0 && h("p.warning", `Its effects stay, and can no longer be reverted: ${tally(own)}`);
  ask({
    title: `Drop ${count(branches.length, "run")}`,
    about: "Their records go for good. Branches of them keep what they inherited.",
    content: () => h("ol.listed", { tabindex: 0 }, branches.map((each) => h("li", h("b", each.name), effects(each)))),
    confirm: "Drop",
    danger: true,
    submit: () => Promise.all(branches.map((each) => act(`Drop ${each.name}.`, each, "", undefined, { method: "DELETE" }))),
  });
}
