// A run's scripts: what waits, and each script's code, calls and outcome. An agent's conversation is beside them.

import { act, action, button } from "./acting.js";
import { attachment } from "./attachments.js";
import { showCall } from "./call.js";
import { askToRevert } from "./changing.js";
import { conversation } from "./conversation.js";
import { h } from "./dom.js";
import { badge, count, prose, tally, when } from "./format.js";
import { block, code, empty, failure, runLink } from "./parts.js";
import { previewButton } from "./plan.js";
import { repairEditor } from "./repair.js";
import { link, mayDoAll, remember } from "./state.js";
import { waitingCalls, waitingList } from "./waiting.js";
import { waterfall } from "./waterfall.js";

const PAGE = 10;

export function scriptsView(run) {
  const waiting = waitingCalls({ run: run.name });
  const place = remember(`scripts ${run.name}`, { limit: PAGE });
  const scripts = h(
    ".cards",
    run.scripts.slice(-place.limit).reverse().map((script) => scriptCard(run, script)),
    run.scripts.length > place.limit && button("", "Show earlier scripts", () => (place.limit += PAGE)),
    !run.scripts.length && empty("This run has had no script yet"),
  );
  const extra = run.kind === "script" && !run.staged && previewButton(run, ".preview");
  return [
    waiting.rows.length > 0 && waitingList(waiting, { extra }),
    waiting.resource.error && failure(waiting.resource),
    standing(run),
    run.kind === "agent" ? h(".beside", conversation(run), scripts) : scripts,
  ];
}

/** Why nothing is happening, and what will change that. */
function standing(run) {
  const notice = (text, ...more) => h(".notice", h("p", text), more);
  if (run.kind === "agent" && !(run.staged && run.status === "done")) return ["paused", "interrupted"].includes(run.status) && notice(["This server has no model, so it only stores decisions. ", prose(run.next_step)]);
  if (run.taken_by) return notice(["The branch ", runLink(run.taken_by), " has committed this script. Go on there."]);
  if (run.status === "interrupted") {
    const resume = () => act(`Resume ${run.name}.`, run, "/resume");
    return notice("This run stands in the middle of a script, and nothing is advancing it.", mayDoAll() && action("", "Resume with this server's tools", resume));
  }
  return run.staged && notice("This branch only plans its effects.", h("a.button", { href: link({ run: run.name, view: "plan" }) }, "See its plan"));
}

/** By tool: the script's calls that changed something outside it, or may have. */
function effectsOf(script, states) {
  const counts = Object.create(null);
  for (const call of script.calls) {
    const ran = call.source === "record" || (call.attempts > 0 && call.source !== "decision");
    if (ran && !call.read_only && !call.reverted && states.includes(call.state)) counts[call.tool] = (counts[call.tool] ?? 0) + 1;
  }
  return Object.keys(counts).length > 0 && counts;
}

function scriptCard(run, script) {
  const isLatest = script === run.scripts.at(-1);
  const cancelled = script.error?.type === "Cancelled";
  const state = script.ended ? (script.error ? "error" : "done") : ["paused", "interrupted"].includes(run.status) ? run.status : "running";
  const happened = script.ended && script.kind !== "revert" && effectsOf(script, ["done"]);
  const unsure = script.ended && effectsOf(script, ["cut_off"]);
  const failed = run.calls.get(script.failed_call);
  const changes = isLatest && run.kind === "script" && mayDoAll();
  const draft = remember(`repair ${run.name} ${script.position}`, { code: null });
  const rows = [
    ["Output", script.stdout && block(".value", "Output", script.stdout.trimEnd())],
    ["Result", script.result_text !== null && block(".value", "Result", script.result_text)],
    ["Error", script.error && block(".value.problem", "Error", `${script.error.type}: ${script.error.message}\n${script.error.stack}`.trimEnd())],
    ["Cancelled", script.cancelled_by && h("p", `by ${script.cancelled_by}, ${when(script.ended)}`)],
    ["Failed call", failed && button(".link", `${failed.tool} #${failed.id} ${failed.args_preview}`, () => showCall(run, failed.id))],
    ["Effects", script.error && h("p", happened ? `These had happened: ${tally(happened)}.` : "None had happened.", unsure && ` These had started, and may have: ${tally(unsure)}.`)],
    ["Files", script.attachments.length > 0 && h(".attachments", script.attachments.map((file) => attachment(run, file)))],
    ["Notes", script.notes.length > 0 && h("details", h("summary", "What the script's author is told"), script.notes.map((note) => h("p", note)))],
  ].filter(([, content]) => content);
  return h(
    "article.card",
    { key: script.position, tabindex: -1, "aria-label": `Script ${script.number}` },
    h(
      "header",
      h("h2", `Script ${script.number}`),
      cancelled ? badge("new", "cancelled") : badge(state),
      script.kind && badge("kind", script.kind),
      script.end_position !== null && script.end_position < run.own_from && badge("kind", "inherited"),
      h("span.muted.facts", `${count(script.calls.length, "call")} · ${when(script.started)}`),
      changes && happened && action("", "Revert…", () => askToRevert(run, happened)),
      changes && run.repairable && script.kind !== "revert" && button(".primary", "Repair…", () => (draft.code = script.code), { off: draft.code !== null }),
    ),
    draft.code !== null && changes && run.repairable ? repairEditor(run, script, draft) : script.kind !== "revert" && code(script.pieces, script.failed_line),
    rows.length > 0 && h("dl.results", rows.map(([label, content]) => [h("dt", label), h("dd", content)])),
    script.calls.length > 0 && waterfall(run, script, state === "running"),
  );
}
