// A script's calls along a time axis.

import { fill, h } from "./dom.js";
import { count, dot, duration, label, visible } from "./format.js";
import { virtualList } from "./list.js";

const LONG_GAP_MS = 2000;
const FILTER_FROM = 12;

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
  if (state === "staged" || call.result_preview === null) return label(state);
  const mark = call.reverted ? "reverted · " : call.source === "record" ? "recorded · " : "";
  return mark + call.result_preview;
}

export function waterfall(script, inspector) {
  let scale, now;
  let failedOnly = false;
  const list = virtualList({ label: "Calls", rowHeight: 28, draw, open: inspector.open, moved: inspector.follow });
  const axis = h(".axis");
  const tally = h("span.muted");
  const search = h("input", { type: "search", placeholder: "Filter calls", "aria-label": "Filter calls", oninput: filter });
  const failed = h("button.toggle", { type: "button", "aria-pressed": "false", onclick: toggleFailed }, "Failed");
  const tools = h(".filters", search, failed, tally);
  const head = h(".head", { "aria-hidden": "true" }, h("span"), h("span", "Call"), h("span", "Result"), h("span.end", "Took"), axis);
  const element = h(".waterfall", tools, head, list.element);

  function toggleFailed() {
    failedOnly = !failedOnly;
    failed.ariaPressed = String(failedOnly);
    filter();
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    const text = (call) => `#${call.id} ${call.tool} ${call.args_preview} ${call.result_preview ?? call.state}`;
    const matches = (call) => (!failedOnly || call.state === "failed") && (!wanted || text(call).toLowerCase().includes(wanted));
    const shown = script.calls.filter(matches);
    fill(tally, (wanted || failedOnly) && `${shown.length.toLocaleString("en")} of ${count(script.calls.length, "call")}`);
    list.show(shown);
  }

  function draw(call) {
    const state = call.state === "running" && !now ? "cut off" : call.state;
    const end = call.ended ?? (state === "running" ? now : call.started);
    const began = call.started ?? call.ended;
    const waited = began ?? (state === "withdrawn" ? script.ended : Infinity);
    return [
      dot(state),
      h("span.call", h("b", visible(call.tool)), " ", h("span.muted", visible(call.args_preview))),
      h("span.outcome", { "data-state": state }, visible(outcome(call, state))),
      h("span.end.muted", call.started && (call.ended || state === "running") && duration(Math.max(end - call.started, 0))),
      h(
        "span.track",
        waited > call.asked && stretch(".wait", scale, call.asked, waited),
        stretch(".bar", scale, began ?? call.asked, end ?? call.asked, { "data-state": state }),
      ),
    ];
  }

  function update(running) {
    element.hidden = !script.calls.length;
    tools.hidden = script.calls.length < FILTER_FROM;
    now = running && !script.ended ? Date.now() : null;
    scale = timeScale(script, now);
    const folds = scale.gaps.slice(0, 50).map((gap) =>
      stretch(".fold", scale, gap.from, gap.from + gap.length, { title: `${duration(gap.length)} with nothing running` }),
    );
    fill(axis, folds, h("span", "0"), h("span", duration(scale.total)));
    filter();
  }

  return { element, update };
}
