// Installs the globals that the engine lacks. This runs in every new process, so all but the console is a stub that
// loads its file on first use.
(host) => {
  const { defineProperty, apply } = Reflect;
  const global = globalThis;
  host.load("intrinsics");

  const define = (object, name, value) =>
    defineProperty(object, name, { __proto__: null, value, writable: true, enumerable: false, configurable: true });

  function lazyGlobals(file, names) {
    for (const name of names) {
      const get = () => {
        const value = host.load(file)[name];
        define(global, name, value);
        return value;
      };
      defineProperty(global, name, { get, set: (value) => define(global, name, value), configurable: true });
    }
  }

  function lazyMethods(prototype, file, names) {
    for (const name of names) {
      const stub = {
        [name](...values) {
          const method = host.load(file)[name];
          if (prototype[name] === stub[name]) define(prototype, name, method);
          return apply(method, this, values);
        },
      };
      define(prototype, name, stub[name]);
    }
  }

  // The engine builds every template literal with this method, ours too.
  defineProperty(String.prototype, "concat", { writable: false, configurable: false });

  define(global, "console", host.load("console").console);
  define(global, "global", global);
  define(global, "window", global);

  lazyGlobals("clone", ["structuredClone"]);
  lazyGlobals("url", ["URL"]);
  lazyGlobals("url-search-params", ["URLSearchParams"]);
  lazyGlobals("text", ["TextEncoder", "TextDecoder"]);
  lazyGlobals("buffer", ["Buffer"]);
  lazyGlobals("crypto", ["crypto"]);
  lazyGlobals("events", ["Event", "CustomEvent", "EventTarget", "AbortController", "AbortSignal"]);
  lazyGlobals("intl", ["Intl"]);
  lazyGlobals("absent", ["require", "module", "exports", "fetch", "process", "XMLHttpRequest", "WebSocket"]);
  lazyGlobals("absent", ["Deno", "Bun", "document", "localStorage"]);

  lazyMethods(Number.prototype, "number-format", ["toLocaleString"]);
  lazyMethods(BigInt.prototype, "number-format", ["toLocaleString"]);
  lazyMethods(Date.prototype, "date-format", ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]);
  lazyMethods(String.prototype, "collator", ["localeCompare"]);
  lazyMethods(String.prototype, "locale", ["toLocaleLowerCase", "toLocaleUpperCase"]);
  lazyMethods(Array.prototype, "locale", ["toLocaleString"]);
  lazyMethods(Object.getPrototypeOf(Uint8Array.prototype), "locale", ["toLocaleString"]);
  return { define };
}
