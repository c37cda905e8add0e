// Everything that waits, across runs and agents.

import { button } from "./acting.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { choice, empty, loaded } from "./parts.js";
import { amend } from "./state.js";
import { waitingCalls, waitingList } from "./waiting.js";

export const unreadNote = ({ unread }) =>
  unread > 0 && h("p.notice", `The server is still reading ${count(unread, "run")}, so the list and its counts are not complete yet.`);

export function labelFilters(chosen) {
  const without = (label) => () => amend({ label: chosen.filter((each) => each !== label) });
  return chosen.map((label) => button(".toggle", `${label} ×`, without(label), { key: label, "aria-pressed": true, "aria-label": `Stop filtering by ${label}` }));
}

export function inboxView({ tool, label }) {
  const waiting = waitingCalls({ tool, label });
  const { data } = waiting.resource;
  const tools = (data?.tools ?? []).map((each) => [each.tool, `${each.tool} (${number(each.calls)})`]);
  if (tool && !tools.some(([name]) => name === tool)) tools.push([tool, `${tool} (0)`]);
  const labels = (data?.labels ?? []).map((each) => [`${each.key}=${each.value}`, each.calls]).filter(([text]) => !label.includes(text));
  const nothing = tool || label.length ? empty("No waiting call passes these filters") : empty("Nothing waits", h("p", "Calls that need a decision appear here, from every run and agent in this store."));
  return h(
    ".page",
    h(".heading", h("h1", "Inbox"), h("p.muted.total", data && `${count(data.total, "call waits", "calls wait")}, oldest first`)),
    h(
      ".filters",
      choice("Tool", tool, [["", "All tools"], ...tools], (chosen) => amend({ tool: chosen })),
      choice("Label", "", [["", "Filter by label"], ...labels.map(([text, calls]) => [text, `${text} (${number(calls)})`])], (chosen) => amend({ label: [...label, chosen] })),
      labelFilters(label),
    ),
    loaded(waiting.resource, () => [
      waiting.rows.length || waiting.place.cursors.length ? waitingList(waiting, { withRuns: true }) : waiting.resource.current && !data.unread && nothing,
      unreadNote(data),
    ]),
  );
}
