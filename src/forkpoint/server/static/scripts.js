// A run's scripts: the code, the calls and what came of each.

import { arrange, button, h, region } from "./dom.js";
import { badge, block, coloured, count, duration, visible, when } from "./format.js";
import { waterfall } from "./waterfall.js";

const PAGE = 20;

export function scriptState(script, run) {
  if (script.ended) return script.error ? "error" : "done";
  return ["paused", "interrupted"].includes(run.status) ? run.status : "running";
}

export function code(source) {
  const text = source.replace(/^\s*\n/, "").trimEnd();
  const numbers = text.split("\n").map((_, index) => index + source.match(/^\s*/)[0].split("\n").length);
  const gutter = h("span.gutter", { "aria-hidden": "true" }, numbers.join("\n"));
  return block(".code", "Code", [gutter, h("code", coloured(text))]);
}

export const output = (script) => script.stdout && block(".value", "Output", visible(script.stdout.trimEnd()));

export function ending(script) {
  const { error, result_text: text } = script;
  if (!error) return text !== null && block(".value", "Result", visible(text));
  return block(".value.problem", "Error", visible(`${error.type}: ${error.message}\n${error.stack}`.trimEnd()));
}

export function scriptsView({ timeline, inspector }) {
  const element = h(".cards");
  const cards = new Map();
  const empty = h("p.empty", "This run has had no script yet.");
  let limit = PAGE;
  let run;
  const earlier = button("", "Show earlier scripts", () => {
    limit += PAGE;
    update(run);
  });

  function update(latest) {
    run = latest;
    const shown = timeline.scripts.slice(-limit).reverse();
    shown.forEach((script, index) => {
      if (!cards.has(script)) cards.set(script, scriptCard(script, timeline.scripts.length - index, inspector));
    });
    const rest = timeline.scripts.length > limit ? [earlier] : timeline.loaded && !shown.length ? [empty] : [];
    arrange(element, [...shown.map((script) => cards.get(script).element), ...rest]);
    for (const script of shown) cards.get(script).update(run);
  }

  return { element, update };
}

function scriptCard(script, number, inspector) {
  const header = region("header");
  const calls = waterfall(script, inspector);
  const footer = region("dl.results");
  const parts = [header.element, code(script.code), calls.element, footer.element];
  const element = h("article.card", { "aria-label": `Script ${number}` }, parts);
  let drawn;

  function update(run) {
    const state = scriptState(script, run);
    const inherited = script.end_position !== null && script.end_position <= run.forked_at;
    header.show([state, script.calls.length], () => [
      h("h2", `Script ${number}`),
      badge(state),
      script.kind && badge(script.kind),
      inherited && badge("inherited"),
      // An id that forkpoint made up says nothing.
      !/^[0-9a-f]{32}\b/.test(script.id) && h("code.muted.id", visible(script.id)),
      h(
        "span.muted.facts",
        [count(script.calls.length, "call"), script.ended && duration(script.ended - script.started), when(script.started)]
          .filter(Boolean)
          .join(" · "),
      ),
    ]);
    footer.show([script.ended, script.stdout.length], () => {
      const notes = script.notes.map((note) => ["Note", h("p", visible(note))]);
      const rows = [["Output", output(script)], [script.error ? "Error" : "Result", ending(script)], ...notes];
      return rows.map(([label, content]) => content && [h("dt", label), h("dd", content)]);
    });
    if (state === "running" || drawn !== `${script.seen} ${state}`) calls.update(state === "running");
    drawn = `${script.seen} ${state}`;
  }

  return { element, update };
}
