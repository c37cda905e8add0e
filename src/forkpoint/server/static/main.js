// Signs in, lays the page out, and redraws it when the store or the address changes.

import * as api from "./api.js";
import { callPanel } from "./call.js";
import { fill, h } from "./dom.js";
import { follow, inTreeOrder, link, route, store } from "./model.js";
import { runPage } from "./run.js";
import { brand, sidebar } from "./sidebar.js";

const TICK_MS = 250;
const app = document.getElementById("app");

/** Takes a token out of the address, so that it is not copied or bookmarked with it. */
function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (!fields.has("token")) return false;
  api.setToken(fields.get("token"));
  fields.delete("token");
  history.replaceState(null, "", `#${fields}`);
  return true;
}

function signIn(refused) {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  return new Promise((resolve) => {
    function onsubmit(event) {
      event.preventDefault();
      resolve(api.setToken(input.value.trim()));
    }
    onhashchange = () => takeTokenFromAddress() && resolve();
    const about = h("p.muted", "It is the value of ", h("code", "FORKPOINT_TOKEN"), ", or else ", h("code", "forkpoint serve"), " printed it when it started.");
    const problem = h("p.problem", { role: "alert" }, refused && "The server did not accept that token.");
    fill(app, h("form.card.sign-in", { onsubmit }, brand(), h("label", "Token", input), about, problem, h("button.primary", "Open the inspector")));
    input.focus();
  });
}

function placeholder(name) {
  if (store.connection !== "live") return h(".blank", h("p.muted", "Connecting…"));
  if (name !== null) return h(".blank", h("h1", "No such run"), h("p.muted", `There is no run named “${name}” in this store.`));
  const example = h("pre.value", "forkpoint run script.js --store FILE");
  return h(".blank", h("h1", "No runs yet"), h("p.muted", "They appear here as soon as any process writes to this store."), example);
}

async function inspect() {
  const runs = sidebar();
  const panel = callPanel();
  const main = h("main", { tabindex: -1 });
  let page, pageKey;

  function draw() {
    takeTokenFromAddress();
    if (route().name === null && store.runs.size) {
      const all = inTreeOrder([...store.runs.values()]).map((row) => row.run);
      history.replaceState(null, "", link((all.find((run) => run.status === "paused") ?? all[0]).name));
    }
    const { name } = route();
    const run = store.runs.get(name);
    const key = JSON.stringify([name, run ? run.created : store.connection]);
    if (key !== pageKey) {
      [pageKey, page] = [key, run && runPage(name, panel)];
      panel.close();
      const hadFocus = main.contains(document.activeElement);
      fill(main, page?.element ?? placeholder(name));
      if (hadFocus) main.focus();
      main.scrollTop = 0;
    }
    runs.update();
    page?.update();
  }

  onhashchange = draw;
  onkeydown = (event) => {
    if (document.querySelector("dialog")) return;
    if (event.key === "Escape") panel.close();
    if (event.key === "/" && !event.target.matches("input, textarea")) {
      event.preventDefault();
      runs.search.focus();
    }
  };
  fill(app, h(".shell", runs.element, main, panel.element));
  draw();
  // The bars of running calls grow while nothing is being recorded.
  const ticking = setInterval(() => store.runs.get(route().name)?.status === "running" && page?.update(), TICK_MS);
  await follow(draw);
  clearInterval(ticking);
  Object.assign(store, { runs: new Map(), connection: "connecting" });
}

takeTokenFromAddress();
for (let refused = false; ; refused = true) {
  if (!api.hasToken()) await signIn(refused);
  await inspect();
}
