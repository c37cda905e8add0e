// What the page knows of the store, and where in it the person is.

import * as api from "./api.js";

export const store = { runs: new Map(), connection: "connecting" };

/** Keeps `store` up to date. Returns only when the token is refused. */
export async function follow(changed) {
  for (;;) {
    // A browser allows six connections to a server, so tabs that nobody is looking at give theirs up.
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const listening = new AbortController();
    document.addEventListener("visibilitychange", () => listening.abort(), { signal: listening.signal });
    try {
      const runs = new Map();
      for await (const batch of api.events(listening.signal)) {
        for (const { kind, data } of batch) {
          if (kind === "run") runs.set(data.name, data);
          if (kind === "deleted") runs.delete(data.name);
          if (kind === "ready") Object.assign(store, { runs, connection: "live" });
        }
        changed();
      }
    } catch (error) {
      if (error.status === 401) return;
    } finally {
      listening.abort();
    }
    if (document.hidden) continue;
    store.connection = "reconnecting";
    changed();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

/** Runs in the order of their tree, each with its depth. The newest family comes first. */
export function inTreeOrder(runs) {
  const children = new Map(runs.map((run) => [run.name, []]));
  const stack = [];
  for (const run of runs) {
    if (children.has(run.parent)) children.get(run.parent).unshift(run);
    else stack.push({ run, depth: 0 });
  }
  const rows = [];
  while (stack.length) {
    const row = stack.pop();
    rows.push(row);
    for (const run of children.get(row.run.name)) stack.push({ run, depth: row.depth + 1 });
  }
  return rows;
}

/** From the name of a run and of each ancestor to the last position that the run has from it. */
function lineage(run) {
  const limits = new Map();
  for (let limit = run.position; run && !limits.has(run.name); run = store.runs.get(run.parent)) {
    limits.set(run.name, limit);
    limit = Math.min(limit, run.forked_at ?? 0);
  }
  return limits;
}

export function family(run) {
  const root = [...lineage(run).keys()].at(-1);
  const rows = inTreeOrder([...store.runs.values()]);
  const start = rows.findIndex((row) => row.run.name === root);
  const end = rows.findIndex((row, index) => index > start && row.depth === 0);
  return rows.slice(start, end < 0 ? undefined : end);
}

/** The last position that all these runs have in common. */
export function sharedPosition(runs) {
  const lineages = runs.map(lineage);
  const common = [...lineages[0].keys()].find((name) => lineages.every((each) => each.has(name)));
  return common === undefined ? 0 : Math.min(...lineages.map((each) => each.get(common)));
}

/** Loads what is new in a run, one request at a time, and calls `changed` after each. */
class Feed {
  position = 0;
  loaded = false;
  error = null;
  #loading = false;

  constructor(name, changed) {
    Object.assign(this, { name, changed });
  }

  async sync() {
    const behind = () => !this.loaded || this.position < (store.runs.get(this.name)?.position ?? 0);
    if (this.#loading || !behind()) return;
    this.#loading = true;
    try {
      for (let before = -1; before < this.position && behind(); this.changed()) {
        before = this.position;
        await this.load();
        [this.loaded, this.error] = [true, null];
      }
    } catch (error) {
      this.error = error.message;
      this.changed(); // while still loading, so that showing the error does not ask again
    } finally {
      this.#loading = false;
    }
  }
}

export class Timeline extends Feed {
  scripts = [];
  calls = new Map();

  async load() {
    const news = await api.get(this.name, `/scripts?after=${this.position}`);
    for (const { calls, ...fields } of news.scripts) {
      if ((this.scripts.at(-1)?.position ?? 0) < fields.position) this.scripts.push({ position: fields.position, calls: [] });
      // An earlier script comes again when one of its calls has been reverted.
      const known = this.scripts.findLast((each) => each.position === fields.position);
      const script = Object.assign(known, fields, { seen: news.position });
      for (const call of calls) {
        if (this.calls.has(call.id)) Object.assign(this.calls.get(call.id), call);
        else script.calls.push(this.calls.set(call.id, call).get(call.id));
      }
    }
    this.position = news.position;
  }

  get pending() {
    const script = this.scripts.at(-1);
    const unheld = ["waiting", "running", "done", "failed", "staged", "withdrawn", "cut_off"];
    return script && !script.ended ? script.calls.filter((call) => !unheld.includes(call.state)) : [];
  }
}

export class History extends Feed {
  moments = [];

  async load() {
    this.moments.push(...(await api.get(this.name, `/history?after=${this.position}`)).moments);
    this.position = this.moments.length;
  }
}

export function route() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { name: fields.get("run"), view: fields.get("view") ?? "scripts", compared: fields.getAll("with") };
}

export function link(name, view = "scripts", compared = []) {
  const fields = [["run", name], ...(view === "scripts" ? [] : [["view", view]])];
  return `#${new URLSearchParams([...fields, ...compared.map((each) => ["with", each])])}`;
}
