// A script's calls along a time axis.

import { pagePath } from "./api.js";
import { showCall } from "./call.js";
import { h } from "./dom.js";
import { count, decision, dot, duration, label, number } from "./format.js";
import { virtualList } from "./list.js";
import { failure, search, toggles } from "./parts.js";
import { load, remember } from "./state.js";

const LONG_GAP_MS = 2000;
const FILTER_FROM = 8;
const KINDS = { "": () => true, effects: (call) => !call.read_only, failed: (call) => call.state === "failed" };

/** From time to a fraction of the width. Long waits with nothing running are folded, or they would be all of it. */
function timeScale(script, now) {
  const spans = [[script.started, script.started], ...(script.ended ? [[script.ended, script.ended]] : [])];
  for (const call of script.calls) {
    spans.push([call.asked, call.asked]);
    const end = call.ended ?? (call.state === "running" ? now : null) ?? call.started;
    if (end) spans.push([call.started ?? end, end]);
  }
  spans.sort((a, b) => a[0] - b[0]);
  const gaps = [];
  const start = spans[0][0];
  let end = start;
  for (const [from, to] of spans) {
    if (from - end > LONG_GAP_MS) gaps.push({ from: end, length: from - end });
    end = Math.max(end, to);
  }
  const busy = Math.max(end - start - gaps.reduce((sum, gap) => sum + gap.length, 0), 1);
  const folded = busy / 5 / gaps.length;
  const width = gaps.length ? busy * 1.2 : busy;
  function at(time) {
    let offset = time - start;
    for (const gap of gaps) offset -= Math.min(Math.max((time - gap.from) / gap.length, 0), 1) * (gap.length - folded);
    return Math.min(Math.max(offset / width, 0), 1);
  }
  return { at, gaps, total: end - start };
}

function stretch(selector, scale, from, to, attributes = {}) {
  const left = scale.at(from);
  const style = { left: `${left * 100}%`, width: `${(scale.at(to) - left) * 100}%` };
  return h(`span${selector}`, { ...attributes, style });
}

/** A stand-in is no result, so it is not shown as one. */
function outcome(call, state) {
  const mark = call.reverted ? "reverted" : call.source === "record" ? "from the record" : call.decision !== "approve" && decision(call);
  const result = state === "staged" || call.result_preview === null ? label(state) : call.result_preview;
  return [mark && h("span.mark", mark), result];
}

export function waterfall(run, script, running) {
  const id = `calls-${script.position}`;
  const filter = remember(`${run.name} ${id}`, { text: "", kind: "" });
  const now = running ? Date.now() : null;
  if (running || filter.scaled !== script.upto) [filter.scale, filter.scaled] = [timeScale(script, now), !running && script.upto];
  const { scale } = filter;
  // The server searches, since it has the whole arguments and results.
  const text = filter.text.trim();
  const found = text && load(pagePath(run.name, "/search", { text }), { slot: `search ${id}`, version: script.upto });
  const ids = found?.data && new Set(found.data.ids);
  const items = script.calls.filter((call) => KINDS[filter.kind](call) && (!ids || ids.has(call.id)));

  function draw(call) {
    const state = call.state === "running" && !now ? "cut_off" : call.state;
    const end = call.ended ?? (state === "running" ? now : call.started);
    const began = call.started ?? call.ended;
    const waited = began ?? (state === "withdrawn" ? script.ended : Infinity);
    return [
      dot(state),
      h("span.asked", h("b", call.tool), " ", h("span.muted", call.args_preview)),
      h("span.outcome", { "data-state": state }, outcome(call, state)),
      h("span.end.muted.took", call.started && (call.ended || state === "running") && duration(Math.max(end - call.started, 0))),
      h("span.track", waited > call.asked && stretch(".wait", scale, call.asked, waited), stretch(".span", scale, began ?? call.asked, end ?? call.asked, { "data-state": state })),
    ];
  }

  const folds = scale.gaps.slice(0, 50).map((gap) => stretch(".fold", scale, gap.from, gap.from + gap.length, { title: `${duration(gap.length)} with nothing running` }));
  const axis = h(".axis", folds, h("span", "0"), h("span", duration(scale.total)));
  return h(
    ".waterfall",
    script.calls.length >= FILTER_FROM &&
      h(
        ".filters",
        search("Filter calls", filter.text, (typed) => (filter.text = typed)),
        toggles("Kind of call", filter.kind, [["", "All"], ["effects", "Effects"], ["failed", "Failed"]], (kind) => (filter.kind = kind)),
        (text || filter.kind) && h("span.muted", found && !found.current ? "Searching…" : `${number(items.length)} of ${count(script.calls.length, "call")}`),
      ),
    found?.error && failure(found),
    h(".head", { "aria-hidden": "true" }, h("span"), h("span", "Call"), h("span.outcome", "Result"), h("span.end", "Took"), axis),
    virtualList({ id, label: "Calls", items, rowHeight: 30, rowsShown: 13, draw, open: (call) => showCall(run, call.id) }),
  );
}
