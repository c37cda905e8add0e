// Doing something to a run: the buttons, the request, and saying what became of it.

import { runPath, send } from "./api.js";
import { h } from "./dom.js";
import { prose } from "./format.js";
import { me, redraw, refresh } from "./state.js";

const SETTLE_MS = 600;
const NOTICE_MS = 6000;
const NAME = "forkpoint.name";
const UNANSWERED = "The server did not answer, so this may or may not have been done. Trying again is safe.";

export const typedName = {
  get: () => sessionStorage.getItem(NAME) ?? "",
  set: (name) => sessionStorage.setItem(NAME, name),
};

/** Who goes on record. */
export const decider = () => me.name ?? (typedName.get().trim() || null);

/** A button stays where it is while it cannot be used, and keeps the focus. */
export function button(selector, label, onpress, { off = false, ...attributes } = {}) {
  const onclick = (event) => (off ? event.preventDefault() : onpress?.(event));
  return h(`button${selector}`, { type: "button", "aria-disabled": Boolean(off), onclick, ...attributes }, label);
}

/** One that acts on a run, and so is guarded against presses that were meant for something else. */
export const action = (selector, ...rest) => button(`.acts${selector}`, ...rest);

let pointer = null;
for (const type of ["pointermove", "pointerdown"]) addEventListener(type, (event) => (pointer = event), true);
addEventListener("click", (event) => event.detail > 1 && event.target.closest(".acts") && swallow(event), true);
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.matches("button, input") && swallow(event), true);

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Lists are drawn so that nothing moves. If a drawing brings an action under the pointer all the same, it waits. */
export function guardingPointer(draw) {
  const under = () => pointer && document.elementFromPoint(pointer.clientX, pointer.clientY)?.closest(".acts");
  const before = under();
  const label = before?.textContent;
  draw();
  const after = under();
  if (after && (after !== before || after.textContent !== label)) {
    after.dataset.settling = "";
    setTimeout(() => delete after.dataset.settling, SETTLE_MS);
  }
}

const notices = new Set();
let count = 0;

export function notify(what, state, text) {
  const notice = { key: count++, what, state, text };
  notices.add(notice);
  redraw();
  return notice;
}

/**
 * Sends a request about the `version` of a run that was on show, and says so until it is answered.
 * `body` may be JSON text, so that numbers which a person typed are not rounded.
 * Gives the reply, or else null. A failure is shown by `explain` if that returns true, and otherwise as a notice.
 */
export async function act(what, { name, version }, rest, body, { method = "POST", explain, quiet } = {}) {
  const notice = notify(what, "running", "Sent. Waiting for the server…");
  const waits = /^\/(resume|branches|commit|revert|scripts|plans)/.test(rest);
  try {
    const path = runPath(name, rest, { seen: version, wait: waits && 0.2 });
    const text = await (await send(path, { method, body: typeof body === "object" ? JSON.stringify(body) : body })).text();
    const reply = text ? JSON.parse(text) : {};
    // The decision is stored, but something else has to carry the run on.
    const note = ["interrupted", "running"].includes(reply.status) && reply.notes?.[0];
    Object.assign(notice, note ? { state: "paused", text: `Stored. ${note}` } : { state: "done", text: "Done." });
    if (!note) setTimeout(() => notices.delete(notice) && redraw(), quiet ? 0 : NOTICE_MS);
    return reply;
  } catch (error) {
    const text = error.status ? error.message : UNANSWERED;
    if (explain?.(text)) notices.delete(notice);
    else Object.assign(notice, { state: "error", text });
    return null;
  } finally {
    refresh(true);
    redraw();
  }
}

export function noticesView() {
  // Routine ones give way to newer ones. Those that need reading stay until they are dismissed.
  const lastDone = [...notices].findLast((each) => each.state === "done");
  const shown = [...notices].filter((each) => each.state !== "done" || each === lastDone);
  return h(
    ".notices",
    { role: "log", "aria-label": "What was sent" },
    shown.slice(-50).map((notice) =>
      h(
        ".toast",
        { key: notice.key, "data-state": notice.state },
        h("p", h("b", notice.what), " ", h("span", prose(notice.text))),
        button(".close", "×", () => notices.delete(notice), { "aria-label": "Dismiss" }),
      ),
    ),
  );
}
