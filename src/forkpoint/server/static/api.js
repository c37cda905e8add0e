// The HTTP API. The token travels only in a header, and is kept only for this tab.

const TOKEN = "forkpoint.token";

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export class Refused extends Error {
  constructor(status, { type, message = `The server answered ${status}.` } = {}) {
    super(message);
    Object.assign(this, { status, type });
  }
}

async function send(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) sessionStorage.removeItem(TOKEN);
  const body = await response.json().catch(() => null);
  throw new Refused(response.status, body?.error);
}

// A browser would resolve the names "." and ".." away.
const runPath = (name, rest) => `runs/${/^\.\.?$/.test(name) ? `=${name}` : encodeURIComponent(name)}${rest}`;

export const get = async (name, rest) => (await send(runPath(name, rest))).json();
export const remove = (name) => send(runPath(name, ""), { method: "DELETE" });

/** A string is sent as it is, so that the numbers in JSON that a person typed are not rounded. */
export async function post(name, rest, data = {}) {
  const body = typeof data === "string" ? data : JSON.stringify(data);
  return (await send(runPath(name, rest), { method: "POST", body })).json();
}

/** Yields the store's events, as many at a time as have arrived. `EventSource` cannot send a header. */
export async function* events(signal) {
  const reader = (await send("events", { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    const found = blocks.map((text) => /^event: (.*)\ndata: (.*)$/.exec(text)).filter(Boolean);
    yield found.map(([, kind, data]) => ({ kind, data: JSON.parse(data) }));
  }
}
