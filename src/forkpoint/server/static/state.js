// What the page knows: its address, what it has loaded, and what each view remembers.
// A view is a function of these. It asks for its data as it is drawn, and is drawn again when that arrives.

import { query, send } from "./api.js";

let draw = () => {};
let scheduled = false;
let used = new Set();
const resources = new Map();
const memories = new Map();

export function drawWith(action) {
  draw = action;
  redraw();
}

export function redraw() {
  if (scheduled) return;
  scheduled = true;
  queueMicrotask(() => {
    [scheduled, used] = [false, new Set()];
    draw();
    for (const kept of [resources, memories]) for (const [key, each] of kept) if (!used.has(each)) kept.delete(key);
  });
}

/** An object that lasts for as long as every drawing asks for it. */
export function remember(key, initial = {}) {
  if (!memories.has(key)) memories.set(key, initial);
  used.add(memories.get(key));
  return memories.get(key);
}

/**
 * The `data` at a path, or the `error` in getting it. It is fetched again when its `version` changes, and every
 * second if it is `live`. Under one `slot`, the data of an earlier path stays until the next is `current`.
 * With `resume` and `merge`, only what has changed is fetched.
 */
export function load(path, { slot = path, ...options } = {}) {
  if (!resources.has(slot)) resources.set(slot, new Resource());
  const resource = resources.get(slot);
  used.add(resource);
  resource.want(path, options);
  return resource;
}

/** Fetches live data again. With `surely`, also what is being fetched now, since that may be too old. */
export function refresh(surely = false) {
  for (const each of resources.values()) if (each.options.live && (surely || !each.busy)) each.fetch();
}

class Resource {
  #path;
  #text;
  #again = false;
  current = false;

  want(path, options) {
    const changed = path !== this.#path || options.version !== this.options.version;
    if (path !== this.#path) [this.current, this.error] = [false, null];
    [this.#path, this.options] = [path, options];
    if (changed) this.fetch();
  }

  /** One request at a time, so that an old reply never replaces a newer one. */
  async fetch() {
    this.#again = true;
    if (this.busy) return;
    this.busy = true;
    while (this.#again) {
      this.#again = false;
      await this.#fetchOnce(this.#path, this.options);
    }
    this.busy = false;
  }

  async #fetchOnce(path, { resume, merge, parse }) {
    try {
      const blob = await send(this.data && resume ? resume(this.data) : path);
      const text = await blob.text();
      if (path !== this.#path || (text === this.#text && this.current && !this.error)) return;
      const data = parse ? parse(blob) : JSON.parse(text);
      [this.#text, this.data, this.current, this.error] = [text, merge ? merge(this.data, data) : data, true, null];
    } catch (error) {
      if (path !== this.#path) return;
      this.error = error;
    }
    redraw();
  }
}

export function route() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(fields), label: fields.getAll("label"), with: fields.getAll("with") };
}

export const link = (fields) => `#${query(fields)}`;

export function go(fields) {
  location.hash = link(fields);
}

/** Changes some fields of the address, without a step for the Back button. */
export function amend(fields) {
  history.replaceState(null, "", link({ ...route(), ...fields }));
  redraw();
}

/** Whose token this is, and what it may do. */
export const me = { name: null, may: "read" };
export const mayDecide = () => me.may !== "read";
export const mayDoAll = () => me.may === "everything";
