// Branches side by side, from where they part.

import { fill, h, region } from "./dom.js";
import { badge, count, dot, visible } from "./format.js";
import { virtualList } from "./list.js";
import { family, link, route, sharedPosition, store, Timeline } from "./model.js";
import { code, ending, output } from "./scripts.js";

const BY_DEFAULT = 3;

function defaultNames(run) {
  const runs = family(run).map((row) => row.run);
  const children = runs.filter((each) => each.parent === run.name);
  const siblings = runs.filter((each) => each !== run && each.parent === run.parent);
  // A run that waits while its branches go on has nothing of its own to show.
  if (children.length > 1 && run.status === "paused") return children.slice(0, BY_DEFAULT).map((each) => each.name);
  const parent = runs.filter((each) => each.name === run.parent);
  return [run, ...children, ...siblings, ...parent].slice(0, BY_DEFAULT).map((each) => each.name);
}

export function compareView({ name, panel }) {
  const asked = route().compared;
  const about = h("span.muted");
  const table = h("table");
  const choose = h("a.facts", { href: link(name, "branches") }, "Choose branches");
  const element = h(".card.compare", h("header", h("h2", "Side by side"), about, choose), h(".scroller", table));
  let columns = [];

  function update(run) {
    const wanted = asked.length > 1 ? asked : asked.length && asked[0] !== name ? [name, ...asked] : defaultNames(run);
    const names = wanted.filter((each) => store.runs.has(each));
    if (names.join("\n") !== columns.map((column) => column.name).join("\n")) {
      columns = names.map((each) => newColumn(each, panel, draw));
      const row = (label, part) =>
        h("tr", { "data-part": part }, h("th", { scope: "row" }, label), columns.map((column) => column[part].element));
      const head = h("thead", h("tr", h("td"), columns.map((column) => column.title.element)));
      const body = h("tbody", row("Result", "result"), row("Output", "printed"), row("Calls", "calls"), row("Latest script", "source"));
      table.style.setProperty("--columns", columns.length);
      fill(table, head, body);
    }
    for (const column of columns) column.timeline.sync();
    draw();
  }

  function draw() {
    const runs = columns.map((column) => store.runs.get(column.name));
    table.hidden = runs.length < 2 || runs.includes(undefined);
    if (table.hidden) return fill(about, "Fork this run to have something to compare it with.");
    const shared = sharedPosition(runs);
    fill(about, shared ? `The same up to position ${shared}. What differs since is marked.` : "These runs share no history.");
    const scripts = columns.map((column) => column.timeline.scripts.at(-1));
    const facets = {
      result: (script) => [script?.result_text, script?.error],
      printed: (script) => script?.stdout,
      source: (script) => script?.code,
    };
    for (const [part, facet] of Object.entries(facets)) {
      table.querySelector(`[data-part=${part}]`).classList.toggle("differs", differ(scripts.map(facet)));
    }
    table.querySelector("[data-part=printed]").hidden = !scripts.some((script) => script?.stdout);
    const others = (call) => columns.map((column) => column.timeline.calls.get(call.id));
    const facet = (call) => call && [call.tool, call.state, call.digest];
    columns.forEach((column, index) => column.draw(runs[index], shared, (call) => differ(others(call).map(facet))));
  }

  return { element, update };
}

const differ = (values) => new Set(values.map((value) => JSON.stringify(value))).size > 1;

function newColumn(name, panel, changed) {
  const timeline = new Timeline(name, changed);
  const [title, result, printed, source] = ["th", "td", "td", "td"].map(region);
  const { open, follow } = panel.of(name);
  let differs;
  const list = virtualList({
    label: `Calls of ${name}`,
    rowHeight: 46,
    open,
    moved: follow,
    draw: (call) => [
      dot(call.state),
      h(
        differs(call) ? "span.pair.differs" : "span.pair",
        h("span.call", h("b", visible(call.tool)), " ", h("span.muted", visible(call.args_preview))),
        h("span.outcome", { "data-state": call.state }, call.result_preview === null ? "no result yet" : `→ ${visible(call.result_preview)}`),
      ),
    ],
  });
  const tally = h("p.muted");

  function draw(run, shared, callDiffers) {
    const script = timeline.scripts.at(-1);
    const none = h("span.muted", timeline.error ?? (timeline.loaded ? "None" : "Loading…"));
    const version = [script?.seen, timeline.loaded, timeline.error];
    title.show(run.status, () => h(".title", h("a", { href: link(name) }, name), badge(run.status)));
    result.show(version, () => (script && ending(script)) || none);
    printed.show(version, () => (script && output(script)) || none.cloneNode(true));
    source.show(script?.position, () => script && code(script.code));
    const own = [...timeline.calls.values()].filter((call) => (call.end_position ?? Infinity) > shared);
    differs = callDiffers;
    fill(tally, `${count(own.length, "call")} since they parted`);
    list.show(own);
  }

  return { name, timeline, title, result, printed, source, calls: { element: h("td", tally, list.element) }, draw };
}
