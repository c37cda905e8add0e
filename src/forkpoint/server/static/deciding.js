// What can be decided about a waiting call. The server says which verbs fit it.

import { act, action, decider } from "./acting.js";
import { ask, input, isJson, tick } from "./dialogs.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { fields } from "./parts.js";
import { go, link, mayDecide, mayDoAll, redraw } from "./state.js";

const NAMES = { approve: "Approve", reject: "Reject", edit: "Edit and approve", results: "Answer", retry: "Retry" };

export const runOf = (call) => ({ name: call.run, version: call.version });

/** Decides on calls of one run, all or none. `json` is the text of what the verb needs for each of them. */
async function decide(rows, verb, json, options) {
  const calls = rows.map((row) => row.call);
  const each = calls.map((call) => JSON.stringify(call.id) + (json === undefined ? "" : `: ${json}`)).join();
  const by = decider();
  const body = `{"${verb}": ${json === undefined ? `[${each}]` : `{${each}}`}, "by": ${JSON.stringify(by)}}`;
  const what = `${NAMES[verb]} ${calls.length > 1 ? count(calls.length, "call") : `${calls[0].tool} #${calls[0].id}`} of ${calls[0].run}.`;
  for (const row of rows) row.sending = true;
  const reply = await act(what, runOf(calls[0]), "/resume", body, options);
  const outcome = reply && { decision: verb, decided_by: by, stored: reply.status === "interrupted" };
  for (const row of rows) Object.assign(row, { sending: false, outcome });
  redraw();
  return reply;
}

export function choices(row) {
  const { call } = row;
  const fits = (verb) => mayDecide() && call.verbs.includes(verb);
  const reject = fits("reject") && action("", "Reject…", () => askToReject([row]));
  if (call.shown.plan) {
    return [h("a.button.primary", { href: link({ run: call.run, view: "plan", plan: call.shown.plan.id }) }, "Review the plan"), reject];
  }
  if (call.shown.choices) {
    const all = mayDoAll() && call.kind === "script" && action(".primary", "Run all branches…", () => askToRunBranches(call));
    return [all, fits("results") && action("", "Choose one…", () => askToChoose(row)), reject];
  }
  const answer = call.reason === "uncertain" || call.reason === "external" ? "Give its result…" : "Answer…";
  return [
    fits("approve") && action(".primary", "Approve", () => decide([row], "approve")),
    fits("retry") && action("", "Retry", () => decide([row], "retry")),
    reject,
    fits("edit") && action("", "Edit…", () => askToEdit(row)),
    fits("results") && action(fits("approve") ? "" : ".primary", answer, () => askToAnswer(row)),
  ];
}

/** The buttons for a selection. A plan is approved only where it can be read. */
export function askAboutAll(rows) {
  const off = (verb) => !rows.length || !rows.every(({ call }) => call.verbs.includes(verb) && !(call.shown.plan && verb === "approve"));
  return [
    action("", "Approve…", () => askToApprove(rows), { off: off("approve"), "aria-label": "Approve the selected calls" }),
    action("", "Reject…", () => askToReject(rows), { off: off("reject"), "aria-label": "Reject the selected calls" }),
  ];
}

/** Runs are separate, so each one's calls stand or fall together, and apart from the others'. */
async function decideEach(rows, verb, json, options) {
  const groups = Map.groupBy(rows, (row) => row.call.run);
  if (groups.size === 1) return decide(rows, verb, json, options);
  return Promise.all([...groups.values()].map((group) => decide(group, verb, json)));
}

function listed(rows) {
  const one = ({ call }) =>
    h("li", h("p", h("b", call.tool), h("span.muted", ` #${call.id} of ${call.run}`)), call.shown.fields && fields(call.shown.fields), call.repeats && h("p.warning", `It repeats call #${call.repeats}.`));
  return h("ol.listed", { tabindex: 0, "aria-label": "The calls" }, rows.map(one));
}

function askToApprove(rows) {
  ask({
    title: `Approve ${count(rows.length, "call")}`,
    about: "Exactly these will run.",
    content: () => listed(rows),
    confirm: `Approve ${count(rows.length, "call")}`,
    submit: (_, options) => decideEach(rows, "approve", undefined, options),
  });
}

function askToReject(rows) {
  ask({
    title: `Reject ${rows.length > 1 ? count(rows.length, "call") : rows[0].call.tool}`,
    about: "A rejected call fails in its script, which can catch that.",
    content: (values) => [listed(rows), input("input", "Reason", values, "reason", { placeholder: "Optional", autofocus: true })],
    confirm: "Reject",
    danger: true,
    submit: ({ reason = "" }, options) => decideEach(rows, "reject", JSON.stringify(reason), options),
  });
}

export const jsonEditor = (label, values) => input("textarea", label, values, "json", { rows: 8, spellcheck: "false", autofocus: true });

function askToEdit(row) {
  ask({
    title: `Edit ${row.call.tool}`,
    about: "The tool runs with these arguments instead. The record keeps both.",
    values: { json: row.call.shown.args_text },
    content: (values) => jsonEditor("Arguments, as JSON", values),
    confirm: "Approve with these",
    submit: ({ json }, options) => isJson(json, options) && decide([row], "edit", json, options),
  });
}

function askToAnswer(row) {
  const { reason, kind } = row.call;
  ask({
    title: `Answer ${row.call.tool}`,
    about: reason === "question" ? "The tool gets this answer, and goes on." : "The script gets this as the call's result, and the tool does not run.",
    values: { json: "", plain: reason === "question" || (kind === "agent" && reason === "approval") },
    content: (values) => [listed([row]), jsonEditor(values.plain ? "Answer" : "Result, as JSON", values), tick("It is plain text, not JSON", values, "plain")],
    confirm: "Answer",
    submit: ({ json, plain }, options) => (plain || isJson(json, options)) && decide([row], "results", plain ? JSON.stringify(json) : json, options),
  });
}

function askToChoose(row) {
  const offered = row.call.shown.choices;
  ask({
    title: "Choose one branch",
    about: "This run carries on with that value, and no branches are made.",
    values: { index: "0" },
    content: (values) => input("select", "Value", values, "index", {}, offered.map((text, index) => h("option", { value: String(index) }, text.slice(0, 200)))),
    confirm: "Carry on",
    submit: ({ index }, options) => isJson(offered[index], options) && decide([row], "results", offered[index], options),
  });
}

export const STAGE = "Only plan the effects. Nothing happens until a branch is committed.";

function askToRunBranches(call) {
  ask({
    title: `Run ${count(call.shown.choices.length, "branch", "branches")}`,
    about: "Each value gets a copy of the run. Unless they only plan them, every copy has its effects.",
    values: { stage: true },
    content: (values) => tick(STAGE, values, "stage"),
    confirm: "Run all branches",
    submit: ({ stage }, options) => act(`Run the branches of ${call.run}.`, runOf(call), "/branches", { effects: stage ? "stage" : "run" }, options),
    then: () => go({ run: call.run, view: "branches" }),
  });
}
