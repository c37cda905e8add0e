// Times, counts and states, as people read them.

import { h } from "./dom.js";

const LABELS = {
  approval: "needs approval",
  branch: "offers branches",
  external: "needs its result",
  question: "asks a question",
  staged: "only planned",
  cut_off: "cut off",
  withdrawn: "never started",
  error: "failed",
};
const DECISIONS = { approve: "Approved", edit: "Edited", reject: "Rejected", results: "Answered", retry: "Retried" };

export const label = (state) => LABELS[state] ?? state;
export const badge = (state, text = label(state)) => h("span.badge", { "data-state": state }, text);
export const dot = (state) => h("span.dot", { "data-state": state, role: "img", "aria-label": label(state) });
export const number = (value) => value.toLocaleString("en");
export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const tally = (counts) => Object.entries(counts).map(([name, times]) => `${name} (${number(times)})`).join(", ");

/** A message from the server, which puts commands between backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** Decimal text with its thousands marked. It is never made a number, which would round it. */
export const grouped = (text) => text.replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

/** What a person decided about a call, and who. */
export function decision({ decision: verb, decided_by: by }) {
  return (verb || by) && `${DECISIONS[verb] ?? "Asked for"}${by ? ` by ${by}` : ""}`;
}

export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  if (ms < 3_600_000) return `${(ms / 60_000).toFixed(1)} min`;
  return ms < 172_800_000 ? `${(ms / 3_600_000).toFixed(1)} h` : `${Math.round(ms / 86_400_000)} days`;
}

const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const MILLISECONDS = new Intl.DateTimeFormat(undefined, { ...TIME, fractionalSecondDigits: 3 });
const MOMENT = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...TIME });
const DATED = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...TIME });

export const clock = (time) => MILLISECONDS.format(time);
export const when = (time) => (new Date(time).getFullYear() === new Date().getFullYear() ? MOMENT : DATED).format(time);

export function ago(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  const text = minutes < 120 ? `${minutes} min` : minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
  return h("time", { title: when(time) }, minutes < 1 ? "just now" : `${text} ago`);
}
