// The calls that wait for a person.

import * as api from "./api.js";
import { ask } from "./dialogs.js";
import { arrange, button, fill, h, region, toast } from "./dom.js";
import { badge, block, coloured, count, visible } from "./format.js";
import { link } from "./model.js";

const SHOWN = 5;
const UNCERTAIN = "It was running when its process stopped, and may have taken effect. Find out before you retry it.";

/** Who decides in this tab, for the record. */
const decider = () => sessionStorage.getItem("by")?.trim() || null;

/** Carries a run on. The reply comes once the decisions are recorded; the rest arrives as events. */
export async function resume(name, decisions) {
  const body = decisions && typeof decisions === "object" ? { ...decisions, by: decider() } : decisions;
  let reply;
  // While other calls run, the decision waits here and not in a request: a browser has few connections.
  while (!reply) {
    reply = await api.post(name, "/resume?wait=1", body).catch((error) => {
      if (error.type !== "busy") throw error;
      return new Promise((resolve) => setTimeout(resolve, 200));
    });
  }
  if (reply.status === "interrupted") toast(`${decisions ? "The decision is recorded. " : ""}${reply.notes[0]}`);
}

export function decisionsPanel(name, timeline) {
  const list = h(".cards");
  const footer = region(".more");
  const remember = (event) => sessionStorage.setItem("by", event.target.value);
  const about = "Your name, for the record";
  const by = h("input", { "aria-label": about, placeholder: about, maxlength: 200, value: decider() ?? "", oninput: remember });
  const element = h("section.decisions", { "aria-label": "Waiting for a decision" }, list, footer.element, h(".more", by));
  let cards = new Map();

  function update() {
    const pending = timeline.pending;
    const key = (call) => `${call.id} ${call.state} ${call.attempts}`;
    const hadFocus = element.contains(document.activeElement);
    cards = new Map(pending.slice(0, SHOWN).map((call) => [key(call), cards.get(key(call)) ?? card(name, call)]));
    arrange(list, [...cards.values()]);
    const ids = pending.filter((call) => call.state === "approval").map((call) => call.id);
    const unseen = Math.max(pending.length - SHOWN, 0);
    footer.show([ids, unseen], () => [
      unseen > 0 && h("span.muted", `${count(unseen, "more call waits", "more calls wait")} behind these.`),
      ids.length > 1 && button("", `Approve all ${ids.length.toLocaleString("en")}…`, () => askToApproveAll(name, ids)),
    ]);
    element.hidden = !pending.length;
    // To the next card and not to its button, so that a key held down decides nothing.
    if (hadFocus && !element.contains(document.activeElement)) (list.firstChild ?? element.closest("main")).focus();
  }

  return { element, update };
}

function card(name, call) {
  const body = h(".body", h("p.muted", "Loading its arguments…"));
  const actions = h(".actions");
  // Nothing can be decided until the whole arguments are on show.
  function load() {
    api.get(name, `/calls/${call.id}`).then(
      (whole) => {
        const note = call.state === "uncertain" && h("p", UNCERTAIN);
        const repeat = whole.repeats && h("p.problem", `It repeats call #${whole.repeats}, which a failed script has made already.`);
        fill(body, note, repeat, block(".value", "Arguments", coloured(whole.args_text)));
        fill(actions, choices(name, whole));
      },
      (error) => fill(body, h("p.problem", error.message), button("", "Try again", load)),
    );
  }
  load();
  const title = h("h2", h("code", visible(call.tool)), h("span.muted", `#${call.id}`), badge(call.state));
  return h("article.decision", { tabindex: -1, "aria-label": `Call ${call.id}` }, title, body, actions);
}

function choices(name, call) {
  const answer = (label) => button("", label, () => askForJson(name, call, "results"));
  const reject = button("", "Reject…", () => askToReject(name, call));
  if (call.state === "branch") {
    const runAll = async () => {
      await api.post(name, "/branches?wait=0.5");
      location.hash = link(name, "branches");
    };
    return [button(".primary", "Run all branches", runAll), button("", "Choose one…", () => askToChoose(name, call)), reject];
  }
  if (call.state === "uncertain") {
    return [answer("Give its result…"), button("", "Retry", () => resume(name, { retry: [call.id] })), reject];
  }
  const edit = button("", "Edit…", () => askForJson(name, call, "edit"));
  return [button(".primary", "Approve", () => resume(name, { approve: [call.id] })), reject, edit, answer("Answer…")];
}

function askToReject(name, call) {
  ask({
    title: `Reject ${call.tool}`,
    about: "The call fails in the script, which can catch that.",
    label: "Reason",
    input: h("input", { placeholder: "Optional" }),
    action: "Reject",
    danger: true,
    submit: (reason) => resume(name, { reject: { [call.id]: reason } }),
  });
}

function askToChoose(name, call) {
  // JSON would alter these on the way, so they have to be typed.
  if (/\d{16}|NaN|Infinity|bytes:/.test(call.args_text)) return askForJson(name, call, "results");
  const { values } = call.args;
  ask({
    title: "Choose one branch",
    about: "This run carries on with that value, and no branches are made.",
    label: "Value",
    input: h("select", values.map((value, index) => h("option", { value: index }, visible(JSON.stringify(value).slice(0, 200))))),
    action: "Carry on",
    submit: (index) => resume(name, { results: { [call.id]: values[index] } }),
  });
}

function askToApproveAll(name, ids) {
  ask({
    title: `Approve ${count(ids.length, "call")}`,
    about: "Every call that now needs approval will run, including any that are not on show.",
    action: "Approve all",
    submit: () => resume(name, { approve: ids }),
  });
}

function askForJson(name, call, field) {
  const editing = field === "edit";
  ask({
    title: `${editing ? "Edit" : "Answer"} ${call.tool}`,
    about: editing ? "The tool runs with these arguments instead." : "The script gets this value, and nothing is run.",
    label: `${editing ? "Arguments" : "Result"}, as JSON`,
    input: h("textarea", { rows: 8, spellcheck: "false" }, editing && call.args_text),
    action: editing ? "Approve with these" : "Answer",
    submit(text) {
      try {
        JSON.parse(text);
      } catch (error) {
        throw new Error(`That is not JSON: ${error.message}`);
      }
      return resume(name, `{"${field}": {"${call.id}": ${text}}, "by": ${JSON.stringify(decider())}}`);
    },
  });
}
