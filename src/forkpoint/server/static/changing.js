// The questions before changing a run: cancelling, forking, reverting and deleting.
// Each is about the run as it was when the question opened, and the server refuses it if that has passed.

import { act, decider } from "./acting.js";
import { pagePath } from "./api.js";
import { STAGE } from "./deciding.js";
import { ask, input, tick } from "./dialogs.js";
import { h } from "./dom.js";
import { count, tally } from "./format.js";
import { code, loaded } from "./parts.js";
import { go, load } from "./state.js";

export function askToCancel(run) {
  const script = run.scripts.at(-1);
  ask({
    title: `Cancel script ${script.number}`,
    about: "Variables go back to how they were before it. Calls that have run keep their effects.",
    content: () => code(script.pieces),
    confirm: "Cancel script",
    danger: true,
    submit: (_, options) => act(`Cancel script ${script.number} of ${run.name}.`, run, "/cancel", { by: decider() }, options),
  });
}

export function askToDelete(run) {
  ask({
    title: `Delete ${run.name}`,
    about: "Its record goes for good, and its effects stay. Its branches keep what they inherited.",
    confirm: "Delete",
    danger: true,
    submit: (_, options) => act(`Delete ${run.name}.`, run, "", undefined, { ...options, method: "DELETE" }),
    then: () => go({ view: "runs" }),
  });
}

/** `effects` counts them by tool. Without `since`, they are the latest script's. */
export function askToRevert(run, effects, since) {
  ask({
    title: `Revert the effects of ${run.name}`,
    about: "Each is taken back by its tool's revert function, newest first. The result lists any that have none.",
    content: () => h("p", tally(effects)),
    confirm: "Revert",
    danger: true,
    submit: (_, options) => act(`Revert ${run.name}.`, run, "/revert", { since, by: decider() }, options),
  });
}

/** At a position, or else now. `call` is the one that the person wants to have made again. */
export function askToFork(run, at, call) {
  let cut;
  ask({
    title: call ? `Fork before ${call.tool} #${call.id}` : at ? `Fork at position ${at}` : `Fork ${run.name}`,
    about: "The branch is a copy of the run at that moment. It does nothing until it is resumed.",
    content(values) {
      cut = at && load(pagePath(run.name, "/cut", { at }));
      const name = input("input", "Name of the branch", values, "name", { placeholder: "Optional", autofocus: true });
      return [cut && loaded(cut, (data) => consequences(data, call)), name, tick(STAGE, values, "stage")];
    },
    ready: () => !at || Boolean(cut?.data),
    confirm: "Fork",
    submit({ name, stage }, options) {
      const body = { name: name || null, at, effects: stage ? "stage" : "run" };
      // A running script has no still moment but the one that the server waits for.
      const about = at || run.status !== "running" ? run : { name: run.name };
      return act(`Fork ${run.name}${name ? ` as ${name}` : ""}.`, about, "/fork", body, options);
    },
    then: (branch) => go({ run: branch.name }),
  });
}

function consequences({ kept, together, later }, call) {
  function group(calls, text) {
    const more = calls.count - calls.first.length;
    const items = calls.first.map((each) => h("li", h("b", each.tool), ` #${each.id} ${each.args}`));
    return calls.count > 0 && h(".group", h("p", text), h("ul.brief", items, more > 0 && h("li.muted", `and ${count(more, "more call")}`)));
  }
  const effects = together.effects + later.effects;
  const parallel = `${count(together.count, "call")} started in one step, and a fork can only be between steps. So they all run again:`;
  return h(
    ".consequences",
    group(together, together.count > 1 ? parallel : "This call runs again:"),
    group(later, `The branch can also make ${later.count > 1 ? `these ${count(later.count, "later call")}` : "this later call"} again:`),
    group(kept, `${count(kept.count, "call was", "calls were")} already running at that moment, and will not run again. The branch keeps the result of:`),
    effects > 0 && h("p.warning", `${count(effects, "effect")} could happen a second time, unless the branch only plans them.`),
    !together.count && !later.count && h("p", call ? "It waits for a decision again in the branch." : "No call has started since, so none runs again."),
  );
}
