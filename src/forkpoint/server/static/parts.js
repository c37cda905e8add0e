// The pieces that views share: values, code, filters, and what to show while there is no data.

import { button } from "./acting.js";
import { h } from "./dom.js";
import { count, grouped, number } from "./format.js";
import { link } from "./state.js";

const LONG_CHARS = 60;
const BOXED_CHARS = 240;

/** It can take the focus, so that the keyboard can scroll it. */
export const block = (selector, label, content, attributes = {}) =>
  h(`pre${selector}`, { tabindex: 0, role: "group", "aria-label": label, ...attributes }, content);

export const isLong = (text) => text?.length > LONG_CHARS || Boolean(text?.includes("\n"));
export const isNumber = (text) => /^-?\d/.test(text);

/** Exact text from the server. A long one scrolls in a box of its own, so that it cannot push others from view. */
export function value(text, label) {
  if (text == null) return h("span.muted", "not given");
  const quote = () => h("span.quote", '"');
  if (text.length <= BOXED_CHARS) return h("code", /^".*"$/.test(text) ? [quote(), text.slice(1, -1), quote()] : text);
  return h(".boxed", block(".value", label, text), h("small.muted", count(text.length, "character")));
}

/** A field's value, after what it was if it has been edited. */
export function fieldValue(field) {
  if (!("was" in field)) return value(field.text, field.name);
  const before = h("del", { "aria-label": "before" }, value(field.was, `${field.name} before`));
  return h(".edit", before, h("span.muted", " → "), h("ins", { "aria-label": "after" }, value(field.text, field.name)));
}

/** Every field's name and value. Short ones come first, where a long one cannot hide them. */
export function fields(list) {
  if (!list.length) return h("p.muted", "No arguments");
  const long = (field) => isLong(field.text) || isLong(field.was);
  const one = (field) => h(long(field) ? ".field.long" : ".field", h("dt", field.name), h("dd", fieldValue(field)));
  return h("dl.fields", list.filter((field) => !long(field)).map(one), list.filter(long).map(one));
}

/** What a plan comes to, for each tool. */
export function planSummary(summary) {
  const totals = (each) => Object.entries(each.totals).map(([name, total]) => `, ${name} ${grouped(total)} in all`);
  return summary.map((each) => `${number(each.calls)} × ${each.tool}${totals(each).join("")}`).join("; ") || "no effects";
}

/** `pieces` are from the server's lexer. The line `marked` is highlighted and scrolled to. */
export function code(pieces, marked) {
  const lines = [[]];
  for (const [kind, text] of pieces) {
    text.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      if (part && part !== "\r") lines.at(-1).push(kind ? h(`span.${kind}`, part) : part.replace(/\r$/, ""));
    });
  }
  const [first, last] = [lines.findIndex((line) => line.length), lines.findLastIndex((line) => line.length)];
  const reveal = (line) => (line.parentElement.scrollTop = line.offsetTop - line.parentElement.clientHeight / 2);
  const draw = (line, index) =>
    index + 1 === marked
      ? h("mark.line", { "data-line": index + 1, "aria-label": "The failing line", onmount: reveal }, line)
      : index >= first && index <= last && h("span.line", { "data-line": index + 1 }, line);
  return block(".code", "Code", lines.map(draw));
}

export const runLink = (name, view) => h("a.name", { href: link({ run: name, view }) }, name);

export const labelChips = (labels) => Object.entries(labels ?? {}).map(([key, text]) => h("span.chip", `${key}=${text}`));

export const empty = (title, ...more) => h(".empty", h("h2", title), more);

export function failure(resource) {
  const retry = button("", "Try again", () => resource.fetch());
  return h(".notice", { role: "alert", "data-state": "error" }, h("p", h("b", "This could not be loaded. "), resource.error.message), retry);
}

/** Draws a resource's data. What was loaded earlier stays when a request fails, and the cause goes below it. */
export function loaded(resource, draw) {
  const waiting = !resource.data && !resource.error && h("p.empty", "Loading…");
  return [resource.data ? draw(resource.data) : waiting, resource.error && failure(resource)];
}

export function search(label, text, changed) {
  const oninput = (event) => changed(event.target.value);
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, value: text ?? "", maxlength: 1000, oninput });
}

/** `options` are pairs of a value and its text. */
export function choice(label, chosen, options, changed) {
  const all = options.map(([each, text]) => h("option", { key: each, value: each }, text));
  return h("select", { "aria-label": label, value: chosen ?? "", onchange: (event) => changed(event.target.value) }, all);
}

export function toggles(label, chosen, options, changed) {
  const one = ([each, text]) => button(".toggle", text, () => changed(each), { key: each, "aria-pressed": each === (chosen ?? "") });
  return h(".toggles", { role: "group", "aria-label": label }, options.map(one));
}

/** For pages that are counted. `place.start` is the index of the first item on show. */
export function pager(place, size, total) {
  const turn = (label, by, off) => button("", label, () => (place.start = Math.max(place.start + by, 0)), { off });
  const range = `${number(Math.min(place.start + 1, total))}–${number(Math.min(place.start + size, total))} of ${number(total)}`;
  const buttons = [turn("Previous", -size, !place.start), turn("Next", size, place.start + size >= total)];
  return (total > size || place.start > 0) && h(".pager", h("span.muted", range), buttons);
}

/** For pages that follow a cursor. `place.cursors` leads to the one on show. */
export function cursorPager({ cursors }, resource) {
  const next = resource.current && resource.data.next;
  const back = button("", "Previous", () => cursors.pop(), { off: !cursors.length });
  const page = h("span.muted", `Page ${cursors.length + 1}`);
  return (next || cursors.length > 0) && h(".pager", page, back, button("", "Next", () => cursors.push(next), { off: !next }));
}
