// What an agent was told, and what its model said and asked for.

import { button } from "./acting.js";
import { pagePath } from "./api.js";
import { h } from "./dom.js";
import { block, fields, loaded } from "./parts.js";
import { load, remember } from "./state.js";

const PAGE = 100;
const ROLES = { human: "User", ai: "Model", tool: "Reply to the model", system: "System" };

export function conversation(run) {
  const messages = load(pagePath(run.name, "/conversation"), { version: run.version, live: run.status === "running" });
  const place = remember(`conversation ${run.name}`, { limit: PAGE });

  function draw({ messages: all }) {
    let from = 0;
    function request(call) {
      const script = run.scripts.slice(from).find((each) => each.code === call.code);
      if (!script) return h(".request", h("code.tool", call.tool), fields(call.fields));
      from = script.number;
      const reveal = () => document.querySelector(`[aria-label="Script ${script.number}"]`)?.focus();
      return h("p", button(".link", `Wrote script ${script.number}`, reveal));
    }
    const one = ({ role, text, calls }, index) =>
      h("li", { key: index, "data-role": role }, h("h3", ROLES[role] ?? role), text && (role === "tool" ? block(".value", "Reply", text) : h("p.said", text)), calls.map(request));
    return [all.length > place.limit && button("", "Show earlier messages", () => (place.limit += PAGE)), h("ol", all.map(one).slice(-place.limit))];
  }

  return h("section.card.conversation", { "aria-label": "Conversation" }, h("header", h("h2", "Conversation")), loaded(messages, draw));
}
