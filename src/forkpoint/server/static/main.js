// Signs in, lays the page out, and keeps it up to date.

import { button, guardingPointer, noticesView, typedName } from "./acting.js";
import { session } from "./api.js";
import { closeDialog, dialogView } from "./dialogs.js";
import { h, render } from "./dom.js";
import { dot, number } from "./format.js";
import { inboxView } from "./inbox.js";
import { loaded } from "./parts.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { amend, drawWith, link, load, mayDecide, me, redraw, refresh, route } from "./state.js";

const POLL_MS = 1000;
const CLOCK_MS = 20_000;
const MAY = { read: "may read", decide: "may decide" };

const brand = () => h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), h("span", "forkpoint"));

/** Takes a token out of the address, so that it is not copied or bookmarked with it. */
function takeTokenFromAddress() {
  if (!route().token) return;
  session.token = route().token;
  amend({ token: null });
}

function signIn() {
  function onsubmit(event) {
    event.preventDefault();
    session.token = event.target.querySelector("input").value.trim();
  }
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off", onmount: (element) => element.focus() });
  return h(
    "form.card.sign-in",
    { onsubmit },
    brand(),
    h("label", "Token", input),
    h("p.muted", "Use the one that you were given, or the one that ", h("code", "forkpoint serve"), " printed when it started."),
    session.refused && h("p.problem", { role: "alert" }, "The server did not accept that token."),
    h("button.primary", "Open the inspector"),
  );
}

function shell() {
  const place = route();
  const who = load("page/me", { slot: `me ${session.token}`, live: true });
  Object.assign(me, who.data);
  const section = place.run || place.view === "runs" ? "runs" : "inbox";
  const tab = (key, ...label) => h("a", { href: link({ view: key }), "aria-current": key === section && "page" }, label);
  const oninput = (event) => typedName.set(event.target.value);
  const name = h("input.by", { "aria-label": "Your name, for the record", placeholder: "Your name", maxlength: 200, value: typedName.get(), oninput });
  const connection = who.error ? "Reconnecting…" : who.data ? "Live" : "Connecting…";
  document.title = `${place.run ?? (section === "runs" ? "Runs" : "Inbox")} · forkpoint`;
  return h(
    ".shell",
    h(
      "header.masthead",
      brand(),
      h("nav", { "aria-label": "Sections" }, tab("inbox", "Inbox", h("span.count", { "data-any": me.waiting > 0 }, number(me.waiting ?? 0))), tab("runs", "Runs")),
      h("span.connection", { role: "status", "aria-label": "Connection", "data-live": connection === "Live" }, dot(who.error ? "error" : who.data ? "done" : "new"), h("span", connection)),
      who.data && (me.name ? h("span.me", h("b", me.name), h("span.muted", ` ${MAY[me.may]}`)) : mayDecide() && name),
      button(".quiet", "Sign out", () => Object.assign(session, { token: null, refused: false })),
    ),
    h("main", { tabindex: -1 }, who.data ? (place.run ? runView : section === "runs" ? runsView : inboxView)(place) : h(".page", loaded(who))),
    dialogView(),
    noticesView(),
  );
}

addEventListener("hashchange", () => {
  takeTokenFromAddress();
  closeDialog();
  document.querySelector("main")?.scrollTo(0, 0);
  redraw();
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("main .search");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(() => {
  if (document.hidden) return;
  refresh();
  // The bars of running calls grow while nothing is being recorded.
  if (document.querySelector(".span[data-state=running]")) redraw();
}, POLL_MS);
setInterval(redraw, CLOCK_MS);

takeTokenFromAddress();
drawWith(() => guardingPointer(() => render(document.getElementById("app"), session.token === null ? signIn() : shell(), redraw)));
