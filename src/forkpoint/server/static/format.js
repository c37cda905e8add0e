// Times, counts, states and code, as people read them.

import { h } from "./dom.js";

const LABELS = { approval: "needs approval", branch: "offers branches", staged: "only planned", cut_off: "cut off" };

export const label = (state) => LABELS[state] ?? state;
export const badge = (state) => h("span.badge", { "data-state": state }, label(state));
export const dot = (state) => h("span.dot", { "data-state": state, role: "img", "aria-label": label(state) });
export const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  if (ms < 3_600_000) return `${(ms / 60_000).toFixed(1)} min`;
  return ms < 172_800_000 ? `${(ms / 3_600_000).toFixed(1)} h` : `${Math.round(ms / 86_400_000)} days`;
}

const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const SECONDS = new Intl.DateTimeFormat(undefined, TIME);
const MILLISECONDS = new Intl.DateTimeFormat(undefined, { ...TIME, fractionalSecondDigits: 3 });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export const clock = (time) => MILLISECONDS.format(time);
export const when = (time) => `${DAY.format(time)}, ${SECONDS.format(time)}`;

export function brief(time) {
  const today = new Date(time).toDateString() === new Date().toDateString();
  return today ? SECONDS.format(time).slice(0, 5) : DAY.format(time);
}

const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\p{Default_Ignorable_Code_Point}]/gu;
// One of these after a visible character outside ASCII is part of an emoji or a word.
const JOINED = /(?<=[^\0-\x7f\p{Default_Ignorable_Code_Point}])(?:\ufe0f\u200d|[\u200c\u200d\ufe0e\ufe0f])/u;
const JOINED_OR_HIDDEN = new RegExp(`(${JOINED.source})|${HIDDEN.source}`, "gu");

/** Shows characters that would be invisible, or would make text read in another order than it runs. */
export function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(JOINED_OR_HIDDEN, (found, joined) => joined ?? found.replace(/[^]/g, escape));
}

const KEYWORDS =
  "async await break case catch class const continue default do else finally for function if in instanceof " +
  "let new of return switch throw try typeof var while yield";
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>//.*|/\*[^]*?(?:\*/|$))`,
    String.raw`(?<string>"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|${"`(?:\\\\[^]|[^`\\\\])*`?"})`,
    String.raw`(?<tool>\btools\.[\w$]+|\bbranch(?=\())`,
    String.raw`(?<keyword>(?<![.$])\b(?:${KEYWORDS.replaceAll(" ", "|")})\b)`,
    String.raw`(?<literal>\b(?:\d[\w.]*|true|false|null|undefined|NaN|Infinity)\b)`,
  ].join("|"),
  "g",
);
const LONGEST_COLOURED = 50_000;

/** Colours JavaScript or JSON roughly. Whatever it takes a piece for, the text is unchanged. */
export function coloured(source) {
  const text = visible(source);
  if (text.length > LONGEST_COLOURED) return text;
  const pieces = [];
  let end = 0;
  for (const found of text.matchAll(TOKEN)) {
    let kind = Object.keys(found.groups).find((name) => found.groups[name]);
    pieces.push(text.slice(end, found.index));
    end = found.index + found[0].length;
    if (kind === "string" && text[end] === ":") kind = "key";
    pieces.push(h(`span.${kind}`, found[0]));
  }
  return [...pieces, text.slice(end)];
}

/** It can take the focus, so that the keyboard can scroll it. */
export const block = (selector, label, content) =>
  h(`pre${selector}`, { tabindex: 0, role: "group", "aria-label": label }, content);
