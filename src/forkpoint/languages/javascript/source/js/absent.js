// What Node and browsers have and scripts here do not. Each name exists, so that `typeof` works and the name can be
// declared again, and using it says what to do instead.
(host) => {
  const { JSON, Proxy, ReferenceError, String } = host.load("intrinsics");

  const USE_TOOLS = "Call the functions of the `tools` object instead, as in `await tools.name({...})`.";
  const NO_NETWORK = `scripts have no network access. ${USE_TOOLS}`;
  const NO_SYSTEM = `scripts have no environment, files or processes. Print with console.log. ${USE_TOOLS}`;
  const NO_MODULES =
    "scripts cannot load modules. URL, URLSearchParams, TextEncoder, Buffer and crypto.randomUUID are globals. " +
    `Files and the network are out of reach. ${USE_TOOLS}`;

  function refuse(what, reason) {
    throw new ReferenceError(`${what} is not available: ${reason}`);
  }

  function absent(name, reason, target = { unavailable: reason }) {
    const member = (_, key) => refuse(`${name}.${String(key)}`, reason);
    const whole = () => refuse(name, reason);
    // `await` and printing probe for `then` and for symbols.
    const get = (_, key) => (typeof key === "symbol" || key === "then" ? undefined : member(_, key));
    return new Proxy(target, { get, set: member, apply: whole, construct: whole });
  }

  const module = { exports: {} };
  const require = (name) =>
    refuse(typeof name === "string" ? `require(${JSON.stringify(name)})` : "require", NO_MODULES);
  require.main = module; // So that `if (require.main === module) main()` runs main.

  return {
    module,
    exports: module.exports,
    require,
    fetch: () => refuse("fetch", NO_NETWORK),
    XMLHttpRequest: absent("XMLHttpRequest", NO_NETWORK, function XMLHttpRequest() {}),
    WebSocket: absent("WebSocket", NO_NETWORK, function WebSocket() {}),
    process: absent("process", NO_SYSTEM),
    Deno: absent("Deno", NO_SYSTEM),
    Bun: absent("Bun", NO_SYSTEM),
    document: absent("document", `scripts do not run in a page. ${USE_TOOLS}`),
    localStorage: absent("localStorage", "keep data in top-level variables, which later scripts can read."),
  };
}
