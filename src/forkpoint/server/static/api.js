// The HTTP API. The token travels only in a header, and is kept only for this tab.

const TOKEN = "forkpoint.token";
const READ_TIMEOUT_MS = 60_000;
const KEEPALIVE_CHARS = 4000; // a browser allows 64 kB for all such requests together

export const session = {
  refused: false,
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
  set token(token) {
    if (token === null) sessionStorage.removeItem(TOKEN);
    else sessionStorage.setItem(TOKEN, token);
  },
};

/** With no `status`, the server gave no answer. */
export class Failed extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function send(path, { method = "GET", body } = {}) {
  const { token } = session;
  const options = { method, body, headers: { Authorization: `Bearer ${token}` } };
  // A decision that has been sent outlives a reload of the page.
  if (method === "GET") options.signal = AbortSignal.timeout(READ_TIMEOUT_MS);
  else options.keepalive = (body?.length ?? 0) < KEEPALIVE_CHARS;
  let response, content;
  try {
    response = await fetch(`v1/${path}`, options);
    content = await response.blob();
  } catch {
    throw new Failed("The server did not answer.");
  }
  if (response.ok) return content;
  if (response.status === 401 && token === session.token) Object.assign(session, { token: null, refused: true });
  const problem = await content.text().then(JSON.parse).catch(() => null);
  throw new Failed(problem?.error?.message ?? `The server answered ${response.status}.`, response.status);
}

/** Leaves out empty values, and repeats a name for a list. */
export function query(fields) {
  const pairs = Object.entries(fields).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return String(new URLSearchParams(pairs.filter(([, value]) => value || value === 0)));
}

export function runPath(name, rest = "", fields = {}) {
  // A browser would resolve the names "." and ".." away.
  return `runs/${/^\.\.?$/.test(name) ? `=${name}` : encodeURIComponent(name)}${rest}?${query(fields)}`;
}

export const pagePath = (...parts) => `page/${runPath(...parts)}`;

export async function download(path, filename, prefix = "") {
  const content = await send(path);
  const href = URL.createObjectURL(new Blob([prefix, content], { type: content.type }));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
