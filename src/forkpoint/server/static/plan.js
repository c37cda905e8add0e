// A plan as a table. Leaving out or editing a line makes a new plan on the server, whose id goes in the address,
// so the one button always approves exactly what is on show.

import { act, action, button, decider } from "./acting.js";
import { pagePath, query } from "./api.js";
import { jsonEditor } from "./deciding.js";
import { ask, isJson } from "./dialogs.js";
import { h } from "./dom.js";
import { badge, count, grouped, number, prose } from "./format.js";
import { code, empty, fieldValue, isLong, isNumber, loaded, planSummary, search } from "./parts.js";
import { amend, go, load, mayDecide, redraw, remember, route } from "./state.js";

const LINES = 500;

export function previewButton(run, selector, label = "Preview the plan") {
  const state = remember(`preview ${run.name}`);
  async function preview() {
    const from = location.hash;
    state.busy = true;
    // A preview changes nothing, and the plan names the state that it is of.
    const plan = await act(`Preview ${run.name}.`, { name: run.name }, "/preview", {}, { quiet: true });
    state.busy = false;
    if (plan && location.hash === from) go({ run: run.name, view: "plan", plan: plan.id });
    redraw();
  }
  return mayDecide() && action(selector, label, preview, { off: state.busy || run.status !== "paused" });
}

export function planView(run, place) {
  // An agent has its plan itself, and asks about it as one waiting call.
  const inbox = run.kind === "agent" && !run.staged && load(`inbox?${query({ run: run.name, tool: "plan()" })}`, { live: true });
  const asking = inbox?.data?.calls.find((call) => !place.plan || call.shown.plan.id === place.plan);
  if (inbox && !asking) return loaded(inbox, () => empty("The agent is not waiting at this plan", h("p", run.status === "interrupted" && prose(run.next_step))));
  const id = place.plan ?? asking?.shown.plan.id;
  if (!id && !run.staged) {
    if (run.status !== "paused") return empty("There is no plan", h("p", "A paused script has one, and so has a staged branch or a repair that is previewed."));
    return empty("See all that this script would do", h("p", "A preview runs the tools that only read, and lists every effect for one approval."), previewButton(run, ".primary") || h("p", "Your token may only read. Whoever previews the plan can send you its link."));
  }
  const resource = load(pagePath(run.name, "/plan", { id }), { slot: `plan ${run.name}`, version: !id && run.version });
  return loaded(resource, (plan) => planCard(run, plan, resource, asking));
}

function planCard(run, plan, resource, asking) {
  const state = remember(`plan ${run.name}`, { text: "", limit: LINES, busy: false });
  const stale = run.kind === "script" && plan.position !== run.position;
  const off = state.busy || stale || !resource.current;
  const wanted = state.text.trim().toLowerCase();
  const passes = (tool, line) => !wanted || `${tool} ${line.fields.map((field) => `${field.name} ${field.text}`).join(" ")}`.toLowerCase().includes(wanted);
  const tables = plan.tables.map((table) => ({ ...table, lines: table.lines.filter((line) => passes(table.tool, line)) }));
  const found = tables.flatMap((table) => table.lines);
  const included = found.filter((line) => !line.left_out).map((line) => line.id);
  const flagged = (flag) => plan.tables.flatMap((table) => table.lines).filter((line) => line[flag] && !line.left_out).length;

  async function busy(request, then) {
    state.busy = true;
    const reply = await request;
    state.busy = false;
    if (reply && route().run === run.name && route().view === "plan") then(reply);
    redraw();
    return reply;
  }
  // An agent's staged branch is carried out in its parent.
  const leave = () => go({ run: (plan.staged && run.kind === "agent" && run.parent) || run.name });

  /** `changes` is the inside of a JSON object. */
  function change(what, changes, options) {
    if (asking) return busy(act(what, run, "/resume", `{"edit": {"${asking.id}": {${changes}}}, "by": ${JSON.stringify(decider())}}`, options), leave);
    return busy(act(what, run, "/preview", `{"plan": "${plan.id}", ${changes}}`, { ...options, quiet: true }), (next) => amend({ plan: next.id }));
  }
  const changeLines = (what, field, ids) => change(`${what} ${count(ids.length, "call")} of the plan.`, `"${field}": ${JSON.stringify(ids)}`);

  function edit(tool, line) {
    ask({
      title: `Edit line ${line.number}, ${tool}`,
      about: "The plan is previewed again with these arguments. Nothing runs until it is approved.",
      values: { json: line.args_text },
      content: (values) => jsonEditor("Arguments, as JSON", values),
      confirm: "Change the plan",
      submit: ({ json }, options) => isJson(json, options) && change(`Edit line ${line.number} of the plan.`, `"edit": {"${line.id}": ${json}}`, options),
    });
  }

  function lineActions(tool, line) {
    const named = (label, onpress) => action(".small", label, onpress, { off, "aria-label": `${label.replace("…", "")} line ${line.number}` });
    const restore = () => changeLines("Restore", "restore", [line.id]);
    return [
      line.edited && !line.left_out ? named("Undo", restore) : !line.left_out && named("Edit…", () => edit(tool, line)),
      line.left_out ? named("Put back", restore) : named("Leave out", () => changeLines("Leave out", "reject", [line.id])),
    ];
  }

  function approve() {
    const [rest, body] = plan.staged ? ["/commit", { plan: plan.id }] : [`/plans/${plan.id}/approve`, {}];
    busy(act(`${verb} ${count(plan.calls, "call")} of ${run.name}.`, run, rest, { ...body, by: decider() }), leave);
  }

  const verb = plan.staged ? "Commit" : "Approve";
  const amendable = mayDecide() && !plan.staged;
  const status = stale ? "Out of date" : resource.error ? "Could not be loaded" : state.busy || !resource.current ? "Waiting for the server…" : planSummary(plan.summary);
  const hidden = plan.calls - included.length;
  const warnings = [
    plan.notes.length > 0 && h("p", h("b", "This plan may be incomplete: "), plan.notes.join(" Also, "), " A call that is not listed and needs approval will ask for it."),
    flagged("repeats") > 0 && h("p", h("b", `${count(flagged("repeats"), "call repeats", "calls repeat")} an earlier one, `), "which a failed script has made already."),
  ].filter(Boolean);
  return [
    warnings.length > 0 && h(".notice.stacked", { "data-state": "paused" }, warnings),
    h(
      "section.card.plan",
      { "aria-label": "Plan", tabindex: -1 },
      h(
        ".bar.sticky",
        h(".summary", h("h2", plan.repair ? "The repair's plan" : "The plan", plan.left_out > 0 && h("span.muted", ` · ${number(plan.left_out)} left out`)), h("p.muted", { role: "status" }, status)),
        mayDecide() && action(".primary.large", `${verb} ${count(plan.calls, "call")}`, approve, { key: plan.id, off }),
      ),
      h(
        ".filters",
        search("Filter the plan", state.text, (typed) => (state.text = typed)),
        amendable && wanted && action("", `Leave out these ${number(included.length)}`, () => changeLines("Leave out", "reject", included), { off: off || !included.length }),
        hidden > 0 && h("p.warning", `The filter hides ${count(hidden, "call")}. The button covers those too.`),
        stale && h("p.warning", "The run has changed since this plan was made, so it cannot be approved."),
        stale && run.status === "paused" && previewButton(run, "", "Preview again"),
        asking && h("p.muted", "After a change, the agent makes a new plan and asks again."),
      ),
      tables.map((table, index) => table.lines.length > 0 && tableView(table, plan.tables[index], state, amendable && lineActions)),
      !found.length && h("p.empty", wanted ? "No line has this text." : "The script would have no effects."),
    ),
    plan.pieces && h("section.card", h("header", h("h2", "The script that it starts")), code(plan.pieces)),
  ];
}

function tableView({ tool, calls, columns, totals, lines }, whole, state, lineActions) {
  const cellsOf = (line) => new Map(line.fields.map((field) => [field.name, field]));
  const kind = (name, total) => {
    const texts = whole.lines.flatMap((line) => line.fields.filter((field) => field.name === name).map((field) => field.text));
    return texts.some(isLong) ? ".long" : total !== null || texts.every(isNumber) ? ".number" : "";
  };
  // Long texts go last, where they cannot push an amount out of view.
  whole.order ??= columns.map((name, index) => ({ name, total: totals[index], kind: kind(name, totals[index]) })).sort((a, b) => (a.kind === ".long") - (b.kind === ".long"));
  const { order } = whole;

  function row(line) {
    const cells = cellsOf(line);
    const marks = [
      line.left_out ? badge("error", "left out") : line.edited && badge("branch", "edited"),
      line.repeats && badge("paused", `repeats #${line.repeats}`),
      line.uses_stand_in && badge("paused", "has a made-up value"),
    ];
    return h(
      "tr",
      { key: line.id, "data-left-out": line.left_out },
      h("th.index", { scope: "row" }, line.number),
      order.map((column) => h(`td${column.kind}`, { "data-name": column.name }, cells.has(column.name) && fieldValue(cells.get(column.name)))),
      h("td.marks", marks),
      lineActions && h("td.controls", lineActions(tool, line)),
    );
  }

  const sum = ([scope, text]) => h("span.sum", h("span.muted", scope ? `total ${scope} ` : "total "), grouped(text));
  const total = (column) => column.total !== null && (column.total.length ? column.total.map(sum) : h("span.sum.warning", "no total"));
  const head = h("tr", h("th.index", { scope: "col" }, "#"), order.map((column) => h(`th${column.kind}`, { scope: "col", "data-total": column.total !== null }, column.name, total(column))), h("td.marks"), lineActions && h("td.controls"));
  return h(
    ".scroller",
    { key: tool },
    h("table.grid", h("caption", h("code.tool-name", tool), h("span.muted", ` ${count(calls, "call")}`)), h("thead", head), h("tbody", lines.slice(0, state.limit).map(row))),
    lines.length > state.limit && h(".pager", h("span.muted", `${number(state.limit)} of ${count(lines.length, "line")}`), button("", "Show more", () => (state.limit += LINES))),
  );
}
