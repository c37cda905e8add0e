// A run's family: its ancestors and all their branches, each drawn from where it split off.

import * as api from "./api.js";
import { arrange, button, fill, h, region, svg } from "./dom.js";
import { badge, visible } from "./format.js";
import { family, link } from "./model.js";

const ROW_HEIGHT = 48;
const WIDTH = 200;

export function branchesView({ name }) {
  const chosen = new Set();
  const compare = button("", "Compare", () => (location.hash = link(name, "compare", [...chosen])));
  const graph = region(".graph");
  const list = h("ul");
  const about = h("span.muted");
  const element = h(".card.branches", h("header", h("h2", "Branches"), about, compare), h(".tree", graph.element, list));
  let rows = new Map();
  // Only rows in view ask for their latest moment.
  const inView = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) rows.get(target.dataset.name)?.setInView(isIntersecting);
  });

  function choose(run, checked) {
    if (checked) chosen.add(run.name);
    else chosen.delete(run.name);
    fill(compare, chosen.size > 1 ? `Compare ${chosen.size}` : "Compare");
  }

  function update(current) {
    const members = family(current);
    rows = new Map(members.map(({ run }) => [run.name, rows.get(run.name) ?? branchRow(run, run.name === name, choose)]));
    arrange(list, [...rows.values()].map((row) => row.element));
    for (const { run } of members) {
      rows.get(run.name).update(run);
      inView.observe(rows.get(run.name).element);
    }
    const runs = members.map(({ run }) => run);
    graph.show(runs.map((run) => [run.name, run.position, run.status]), () => lanes(runs));
    compare.hidden = runs.length < 2;
    fill(about, runs.length < 2 ? "This run has not been forked." : "Tick the ones to see side by side.");
  }

  return { element, update };
}

function branchRow(run, isCurrent, choose) {
  const onchange = (event) => choose(run, event.target.checked);
  const origin = h("span.muted");
  const status = region("span");
  const latest = h("code.latest");
  const element = h(
    "li",
    { "data-name": run.name, "aria-current": isCurrent && "true" },
    h("input", { type: "checkbox", "aria-label": `Compare ${run.name}`, onchange }),
    h("span.name", h("a", { href: link(run.name) }, run.name), origin),
    status.element,
    latest,
  );
  let inView = false;
  let asked = 0;

  async function update(newer = run) {
    run = newer;
    status.show(run.status, () => badge(run.status));
    fill(origin, run.forked_at === null ? "original" : `from position ${run.forked_at}`);
    if (!inView || asked === run.position || run.status === "running") return;
    const position = (asked = run.position);
    const page = await api.get(run.name, `/history?after=${position - 1}&limit=1`).catch(() => null);
    if (asked === position) fill(latest, visible(page?.moments[0]?.summary ?? ""));
  }

  function setInView(now) {
    inView = now;
    update();
  }

  return { element, update, setInView };
}

function lanes(runs) {
  // Positions are spaced by rank, so that a short branch of a long run can still be seen.
  const marks = [...new Set([0, ...runs.flatMap((run) => [run.forked_at ?? 0, run.position])])].sort((a, b) => a - b);
  const ranks = new Map(marks.map((position, rank) => [position, rank]));
  const x = (position) => 24 + (ranks.get(position) / Math.max(marks.length - 1, 1)) * (WIDTH - 44);
  const places = new Map(runs.map((run, index) => [run.name, { run, y: (index + 0.5) * ROW_HEIGHT }]));
  const lines = [];
  const points = [];
  for (const { run, y } of places.values()) {
    let parent = places.get(run.parent);
    // A branch may start from a position that its parent had itself inherited.
    while (parent && run.forked_at <= parent.run.forked_at && places.has(parent.run.parent)) {
      parent = places.get(parent.run.parent);
    }
    const [from, to] = [x(parent ? run.forked_at : 0), x(run.position)];
    const bend = Math.min(14, to - from);
    const start = parent ? `M${from} ${parent.y}V${y - bend}q0 ${bend} ${bend} ${bend}` : `M${from} ${y}`;
    lines.push(svg("path", { d: `${start}H${to}` }));
    points.unshift(svg("circle", { cx: from, cy: parent?.y ?? y, r: 3.5, class: "joint" }));
    points.push(svg("circle", { cx: to, cy: y, r: 6, "data-state": run.status }));
  }
  return svg("svg", { width: WIDTH, height: runs.length * ROW_HEIGHT, "aria-hidden": "true" }, lines, points);
}
