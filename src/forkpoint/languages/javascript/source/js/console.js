// The console. Every method writes to the one stdout, formatted as Node does it, with values on one line.
(host) => {
  const { Date, JSON, Map, Number, String, TypeError, parseFloat, parseInt, performance } = host.load("intrinsics");
  const { inspect } = host.load("inspect");
  const { stringify } = JSON;
  const unbind = Function.prototype.bind.bind(Function.prototype.call);
  const indexOf = unbind(String.prototype.indexOf);
  const slice = unbind(String.prototype.slice);

  const counts = new Map();
  const timers = new Map();
  let indent = "";

  const nested = (value, room) => (typeof value === "string" ? inspect(stringify(value), room) : inspect(value, room));

  function hasOwnWording(value) {
    if (typeof value !== "object" || value === null || typeof value.toString !== "function") return false;
    return !String(value.toString).includes("[native code]") && !(value instanceof Date);
  }

  function json(value) {
    try {
      return `${stringify(value)}`;
    } catch (error) {
      if (error instanceof TypeError && /circular/i.test(error.message)) return "[Circular]";
      throw error;
    }
  }

  const numeric = (convert, keepsBigInt) => (value, room) => {
    if (typeof value === "symbol") return "NaN";
    return inspect(keepsBigInt && typeof value === "bigint" ? value : convert(value), room);
  };

  const DIRECTIVES = {
    __proto__: null,
    s: (value, room) => inspect(hasOwnWording(value) ? String(value) : value, room),
    d: numeric(Number, true),
    i: numeric(parseInt, true),
    f: numeric(parseFloat, false),
    j: (value, room) => inspect(json(value), room),
    o: nested,
    O: nested,
    c: () => "",
  };

  function format(values, room) {
    let text = "";
    let used = 0;
    const template = values[0];
    if (values.length > 1 && typeof template === "string" && template.length <= room) {
      used = 1;
      let start = 0;
      for (let at = indexOf(template, "%"); at >= 0; at = indexOf(template, "%", at + 2)) {
        const letter = template[at + 1];
        if (letter !== "%" && !(DIRECTIVES[letter] && used < values.length)) continue;
        text += slice(template, start, at);
        text += letter === "%" ? "%" : DIRECTIVES[letter](values[used++], room - text.length);
        start = at + 2;
      }
      text += slice(template, start);
    }
    for (; used < values.length && text.length <= room; used++) {
      const value = values[used];
      const isShort = typeof value === "string" ? value.length < 100 : typeof value === "number" && value !== 0;
      if (used) text += " ";
      text += isShort ? value : inspect(value, room - text.length);
    }
    return text;
  }

  function write(values, prefix = "") {
    const room = host.room();
    if (room <= 0) return host.print("");
    const text = prefix + format(values, room - prefix.length - indent.length - 1);
    return host.print(indent ? indent + text.split("\n").join(`\n${indent}`) : text);
  }

  function elapsed(method, label, extra) {
    if (!timers.has(label)) return write([`Warning: No such label '${label}' for console.${method}()`]);
    const time = performance.now() - timers.get(label);
    const text = time < 1000 ? `${Number(time.toFixed(3))}ms` : `${(time / 1000).toFixed(3)}s`;
    return write(["%s: %s", label, text, ...extra]);
  }

  const console = {
    dir(value) {
      write(["%O", value]);
    },
    trace(...values) {
      write(values, values.length ? "Trace: " : "Trace");
    },
    assert(condition, ...values) {
      if (!condition) write(values, values.length ? "Assertion failed: " : "Assertion failed");
    },
    table(data, columns) {
      const room = host.room();
      const isTable = room > 0 && typeof data === "object" && data !== null;
      write([isTable ? host.load("table").table(data, columns, room - 1) : data]);
    },
    count(label = "default") {
      label = `${label}`;
      counts.set(label, (counts.get(label) ?? 0) + 1);
      write([`${label}: ${counts.get(label)}`]);
    },
    countReset(label = "default") {
      counts.delete(`${label}`);
    },
    time(label = "default") {
      timers.set(`${label}`, performance.now());
    },
    timeLog(label = "default", ...extra) {
      elapsed("timeLog", `${label}`, extra);
    },
    timeEnd(label = "default") {
      elapsed("timeEnd", `${label}`, []);
      timers.delete(`${label}`);
    },
    group(...values) {
      if (values.length) write(values);
      if (indent.length < 80) indent += "  ";
    },
    groupEnd() {
      indent = slice(indent, 2);
    },
    // Like Node's, when its output is not a terminal.
    clear() {},
  };
  console.groupCollapsed = console.group;
  for (const name of ["log", "info", "debug", "warn", "error", "dirxml"]) {
    console[name] = { [name]: (...values) => void write(values) }[name];
  }
  return { console };
}
