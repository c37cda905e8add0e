// The page of one run: its heading, what waits for a decision, and the chosen view.

import * as api from "./api.js";
import { branchesView } from "./branches.js";
import { compareView } from "./compare.js";
import { decisionsPanel, resume } from "./decisions.js";
import { ask, askToFork } from "./dialogs.js";
import { button, fill, h, region } from "./dom.js";
import { badge, count, when } from "./format.js";
import { historyView } from "./history.js";
import { link, route, store, Timeline } from "./model.js";
import { scriptsView } from "./scripts.js";

const VIEWS = new Map([
  ["scripts", ["Scripts", scriptsView]],
  ["history", ["History", historyView]],
  ["branches", ["Branches", branchesView]],
  ["compare", ["Compare", compareView]],
]);

export function runPage(name, panel) {
  const timeline = new Timeline(name, update);
  const [status, origin, notice] = ["span", "span", ".notice"].map(region);
  const facts = h("span");
  const cancel = button("", "Cancel script…", () => askToCancel(name));
  const actions = h(".actions", cancel, button("", "Fork…", () => askToFork(name)), button("", "Delete…", () => askToDelete(name)));
  const tabs = new Map([...VIEWS].map(([key, [label]]) => [key, h("a", { href: link(name, key) }, label)]));
  const decisions = decisionsPanel(name, timeline);
  const content = h(".view");
  const element = h(
    ".run",
    h(
      "header.top",
      h(".title", h("h1", name), status.element, actions),
      h("p.muted", origin.element, facts),
      h("nav.tabs", { "aria-label": "Views" }, [...tabs.values()]),
    ),
    h(".page", notice.element, decisions.element, content),
  );
  let view, viewKey;

  function update() {
    const run = store.runs.get(name);
    if (!run || !element.isConnected) return;
    timeline.sync();
    status.show(run.status, () => badge(run.status));
    origin.show([run.parent, run.forked_at], () =>
      run.parent !== null && ["Forked from ", h("a", { href: link(run.parent) }, run.parent), ` at position ${run.forked_at} · `],
    );
    const sizes = timeline.loaded ? `${count(timeline.scripts.length, "script")} · ${count(timeline.calls.size, "call")} · ` : "";
    fill(facts, `${sizes}updated ${when(run.updated)}`);
    cancel.hidden = !["running", "paused", "interrupted"].includes(run.status);
    notice.show([run.status === "interrupted", timeline.error], () => {
      if (timeline.error) return h("p.problem", timeline.error);
      const about = h("p", "This run stands in the middle of a script, and nothing is advancing it.");
      return run.status === "interrupted" && [about, button("", "Resume with this server's tools", () => resume(name))];
    });

    const asked = route();
    const key = VIEWS.has(asked.view) ? asked.view : "scripts";
    if (viewKey !== JSON.stringify([key, asked.compared])) {
      viewKey = JSON.stringify([key, asked.compared]);
      panel.close();
      view = VIEWS.get(key)[1]({ name, timeline, panel, inspector: panel.of(name) });
      fill(content, view.element);
      for (const [each, tab] of tabs) tab.ariaCurrent = each === key ? "page" : null;
    }
    decisions.update();
    decisions.element.hidden ||= key !== "scripts";
    view.update(run);
    panel.update();
  }

  return { element, update };
}

function askToCancel(name) {
  ask({
    title: "Cancel the script",
    about: "Variables go back to how they were before it. Calls that have run keep their effects.",
    action: "Cancel script",
    danger: true,
    submit: () => api.post(name, "/cancel"),
  });
}

function askToDelete(name) {
  ask({
    title: `Delete ${name}`,
    about: "This cannot be undone. Its branches keep what they inherited.",
    action: "Delete",
    danger: true,
    async submit() {
      await api.remove(name);
      store.runs.delete(name);
      location.hash = "";
    },
  });
}
