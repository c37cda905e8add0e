// The machine's side of the conversation with the host.
//
// `languages/wasm/machine.py` describes the operations that come in and the lines that go out. Each operation is
// followed by every microtask that it causes, so a script behaves the same however results are batched. Then due
// timers fire.
//
// Scripts share our built-ins and may replace any of them. So everything used here is captured at boot,
// and nothing here iterates, spreads, awaits, or calls a method through a prototype.
(native) => {
  const global = globalThis;
  const { parse, stringify } = JSON;
  const { create, defineProperty, freeze, hasOwn, keys, setPrototypeOf } = Object;
  const { Error, Promise, Proxy, RangeError, ReferenceError, TypeError, eval: evaluate } = global;
  const method = (f) => Function.prototype.call.bind(f);
  const slice = method(String.prototype.slice);
  const includes = method(String.prototype.includes);
  const wellFormed = method(String.prototype.toWellFormed);
  const [mapSet, mapDelete, mapClear, mapEach] = ["set", "delete", "clear", "forEach"].map((name) =>
    method(Map.prototype[name]),
  );
  const PENDING = 0;
  const REJECTED = 2;
  const TAGGED = 1;
  const FAILURE = 2;
  const COPIED_CHARS = 16384;

  let encode, encodeResult, decode, timers, random, failures, inspect;
  let operations, nextOperation, valueChars;
  let out = "";

  // The script that is running.
  let settings, main, result, declared, uncalled, limitHit, refusal;
  let callsMade, maxCalls, printed, room, dropped, notes;
  let callsOpen = 0;
  const unhandled = new Map();

  // Modules

  // A new interpreter holds the sources in `js`. Those in `js/on-demand` are fetched from the host, as data is.
  let sources;
  const ask = (question) => native(question, 0, 0, 0, 0);
  const modules = create(null);
  const host = freeze({
    load: (name) => (modules[name] ??= native(sources[name] ?? ask(name))(host)),
    ask,
    random32: () => random.next(),
    room: () => room,
    print(text) {
      if (text.length < room) {
        write(text + "\n");
        room -= text.length + 1;
        return;
      }
      const last = text[room - 1];
      if (room > 0) write(slice(text, 0, last >= "\ud800" && last <= "\udbff" ? room - 1 : room) + "…\n");
      room = 0;
      dropped++;
    },
    peek(promise) {
      const state = native(promise, 0);
      if (state < 0) return undefined;
      if (state === PENDING) return ["pending"];
      return [state === REJECTED ? "rejected" : "fulfilled", native(promise, 0, 0)];
    },
    uncaught: (error) => rejected(create(null), error),
  });

  // A step that hits a limit never returns, so the host keeps a copy of its first output.
  function write(line) {
    if (printed.length < COPIED_CHARS) native(wellFormed(line), 0, 0, 0);
    printed += line;
  }

  function boot(allSources) {
    sources = setPrototypeOf(allSources, null);
    failures = host.load("failures");
    random = host.load("random");
    ({ encode, encodeResult, decode } = host.load("wire"));
    timers = host.load("timers");
    inspect = host.load("inspect").inspect;
    host.load("globals");
    define(global, "attach", attach, false);
    host.load("corrections");
  }

  // Calls

  // A call waits in a slot of these lists, which costs much less than an object for each.
  let resolvers, rejecters, toolsCalled, callPlaces, firstCallId;

  // A stack costs more than the rest of a call. Most calls are told their place by the rewriter, after MARK, and
  // of those only the first few and each tool's first keep a stack. The others keep one number.
  const CALLS_WITH_STACKS = 16;
  const MARK = "$fp$";
  const COLUMNS = 2 ** 10;

  function keepSettlers(resolve, reject) {
    resolvers[callsMade] = resolve;
    rejecters[callsMade] = reject;
  }

  function caller(tool) {
    let middle;
    return (args, mark, line, column) => {
      let text, place;
      try {
        text = args === undefined ? "{}" : encode(args);
        if (mark !== MARK) {
          place = new Error().stack;
          line = failures.lineOf(place);
        } else {
          line |= 0;
          if (callsMade < CALLS_WITH_STACKS || middle === undefined) place = new Error().stack;
          else place = line * COLUMNS + (column < COLUMNS ? column : 1);
        }
        if (callsMade >= maxCalls) throw refuseCall();
      } catch (error) {
        return rejection(error);
      }
      const promise = new Promise(keepSettlers);
      toolsCalled[callsMade] = tool;
      callPlaces[callsMade] = place;
      out += "c\t" + (firstCallId + callsMade++) + (middle ??= `\t${stringify(tool)}\t`) + text;
      out += line > 0 ? "\t" + line + "\n" : "\n";
      callsOpen++;
      return promise;
    };
  }

  const rejection = (error) => new Promise((_, reject) => reject(error));

  function refuseCall() {
    return (refusal ??= failures.named(
      new RangeError(`A script may make at most ${settings.maxCalls} calls. Split the work between scripts.`),
      "CallLimit",
    ));
  }

  function settle(id, form, value) {
    const slot = id - firstCallId;
    const settler = (form === FAILURE ? rejecters : resolvers)[slot];
    resolvers[slot] = rejecters[slot] = undefined;
    callsOpen--;
    if (form === FAILURE) {
      const Kind = value.name === "TypeError" ? TypeError : value.name === "ReferenceError" ? ReferenceError : Error;
      let place = callPlaces[slot];
      if (typeof place === "number") place = `\n    at script:${(place / COLUMNS) | 0}:${place % COLUMNS}`;
      const error = new Kind(value.message);
      // Hidden, so that printing the error does not print an image's bytes.
      if (hasOwn(value, "content")) define(error, "_content", value.content, false);
      settler(failures.ofTool(error, value.name, toolsCalled[slot], place));
    } else {
      settler(form === TAGGED ? decode(value) : value);
    }
  }

  // What a script can call

  const define = (target, name, value, enumerable) =>
    defineProperty(target, name, { __proto__: null, value, enumerable, writable: true, configurable: true });

  // An unknown name still makes a call, which the host refuses with the nearest name. These are
  // what the language itself looks for on any object.
  const probed = { __proto__: null, then: true, toJSON: true };
  const unknownTools = new Proxy(Object.prototype, {
    __proto__: null,
    get: (base, name) => (typeof name !== "string" || name in base || probed[name] ? base[name] : caller(name)),
  });

  let shortcuts = create(null);

  function shortcut(tool, parameters) {
    if (tool === null) return (name, args) => caller(`${name}`)(args);
    if (parameters === null) return caller(tool);
    return (...values) => {
      const args = create(null);
      for (let i = 0; i < parameters.length; i++) args[parameters[i]] = values[i];
      return caller(tool)(args);
    };
  }

  function install(surface) {
    const tools = create(unknownTools);
    const shown = keys(surface.tools);
    for (let i = 0; i < shown.length; i++) {
      const own = surface.tools[shown[i]];
      define(tools, shown[i], caller(own), true);
      if (own !== shown[i]) define(tools, own, tools[shown[i]], false);
    }
    // A global that a script has made permanent stays as it is.
    failures.attempt(() => define(global, "tools", tools, false));

    const earlier = shortcuts;
    shortcuts = create(null);
    for (let i = 0; i < surface.shortcuts.length; i++) {
      const entry = surface.shortcuts[i];
      const name = entry[0];
      if (hasOwn(global, name) && !holds(name, earlier[name])) continue;
      shortcuts[name] = shortcut(entry[1], entry[2]);
      failures.attempt(() => define(global, name, shortcuts[name], false));
    }
  }

  const holds = (name, value) => failures.attempt(() => global[name] === value);

  // The host decides what is a file, when the script ends.
  const MAX_ATTACHED = 100;
  let attached = "";
  let attachedCount = 0;

  function attach(data, name) {
    if (attachedCount >= MAX_ATTACHED) throw new RangeError("attach() was called too often. Send a few files from each script.");
    const text = failures.attempt(() => encode([data, name ?? null]));
    if (text === undefined) throw new TypeError("attach() takes bytes, an image or file from a tool, or text with a name.");
    attached += (attachedCount++ ? "," : "") + stringify(text);
  }

  // Scripts

  function begin(newSettings) {
    settings = newSettings;
    firstCallId = settings.nextCallId;
    maxCalls = settings.maxCalls ?? Infinity;
    resolvers = setPrototypeOf([], null);
    rejecters = setPrototypeOf([], null);
    toolsCalled = setPrototypeOf([], null);
    callPlaces = setPrototypeOf([], null);
    room = settings.maxOutputChars;
    callsMade = dropped = 0;
    printed = notes = "";
    main = result = declared = uncalled = limitHit = refusal = undefined;
    install(settings.surface);
  }

  const note = (text) => (notes += (notes && ",") + stringify(text));

  function run(code) {
    timers.beginScript();
    const earlier = takeUnhandled();
    if (earlier.count) note(`A timer set by an earlier script failed: ${failures.summary(earlier.first)}`);
    try {
      const compiled = evaluate(code);
      const start = compiled[0];
      declared = compiled[1];
      uncalled = compiled[2];
      main = start();
    } catch (error) {
      main = rejection(error);
    }
  }

  function rejected(promise, reason) {
    if (arguments.length === 1) mapDelete(unhandled, promise);
    else mapSet(unhandled, promise, reason);
    // The script's own promise can get no handler later, so there is no need to wait for its calls.
    if (promise === main && isLimit(reason)) limitHit = reason;
  }

  const isLimit = (error) => (refusal !== undefined && error === refusal) || failures.isOutOfMemory(error);

  function takeUnhandled() {
    const found = { count: 0, first: undefined };
    mapEach(unhandled, (reason, promise) => {
      if (isLimit(reason)) limitHit = reason;
      if (promise !== main && found.count++ === 0) found.first = reason;
    });
    mapClear(unhandled);
    return found;
  }

  // The script's reply, or "" if it is not over.
  function reply() {
    const state = native(main, 0);
    if (state === PENDING && timers.count() > 0) return "";
    const value = state === PENDING ? undefined : native(main, 0, 0);
    const lost = takeUnhandled();
    const limit = settings.maxOutputChars;
    let fields;
    // A getter, toJSON() or proxy that runs from here on must not start a call that would outlive the script.
    maxCalls = 0;
    // A failed script must not wake in the next one, which may be making its remaining calls itself.
    const cleared = state === REJECTED || lost.count ? timers.clearOwn() : 0;
    if (cleared) note(`${cleared} timer(s) had not fired when the script failed, and were cleared.`);

    if (state === REJECTED) {
      fields = `"failure":${failures.describe(value, limit)}`;
      advise(value);
      if (lost.count) note(`Another error was not caught: ${failures.summary(lost.first)}`);
    } else if (lost.count) {
      fields = `"failure":${failures.describe(lost.first, limit)}`;
      advise(lost.first);
      note(
        "This error was thrown by a callback or a promise that nothing awaited." +
          (lost.count > 1 ? ` There were ${lost.count - 1} more.` : "") +
          (state === PENDING ? "" : ` The script itself ended with: ${inspect(value, 500)}`),
      );
    } else if (state === PENDING) {
      fields = `"failure":["Deadlock","The script awaits a promise that no call or timer can settle.",""]`;
    } else {
      fields = `"text":${stringify(inspect(value, limit))}`;
      if (settings.keepValue) result = value;
      if (uncalled) note(uncalled);
      else if (value === undefined && declared.length > 0) {
        let names = declared[0];
        for (let i = 1; i < declared.length; i++) names += ", " + declared[i];
        note(`Defined ${names}. End a script with an expression to see its value.`);
      }
    }
    noteLeftovers();
    if (attached) fields += `,"attached":[${attached}]`;
    attached = "";
    attachedCount = 0;
    main = undefined;
    return `e\t{${fields},"notes":[${notes}]}\n`;
  }

  function advise(thrown) {
    const advice = failures.advice(thrown, settings.surface.tools);
    if (advice) note(advice);
  }

  function noteLeftovers() {
    if (dropped) {
      note(
        `Output was cut at ${settings.maxOutputChars} characters; ${dropped} line(s) were lost or shortened. ` +
          "Keep large data in a variable and print a slice of it.",
      );
    }
    if (timers.count()) note(`${timers.count()} timer(s) are still set, and will fire during a later script.`);
    for (const name in shortcuts) {
      if (holds(name, shortcuts[name])) continue;
      note(`\`${name}\` now hides the built-in function. To get that back, run: delete globalThis.${name}`);
    }
  }

  // Steps

  function perform(operation) {
    const kind = operation[0];
    if (typeof kind === "number") settle(kind, operation[1], operation[2]);
    else if (kind === "seed") random.seed(operation[1]);
    else if (kind === "begin") begin(operation[1]);
    else if (kind === "run") run(operation[1]);
    else if (kind === "dropTimers") timers.clear();
    else if (kind === "value") valueChars = operation[1];
    else boot(operation[1]);
  }

  function takeValue() {
    const text = failures.attempt(() => encodeResult(result, valueChars)) ?? "";
    mapClear(unhandled); // Such as a getter's refused call, which the next script would blame on a timer.
    result = valueChars = operations = undefined;
    return text;
  }

  // A failure of our own leaves the bridge in an unknown state, so the script is undone as for a limit.
  const guarded = (action) => (input) => {
    try {
      return action(input);
    } catch (error) {
      // When even an error cannot be allocated, QuickJS throws null.
      if (error === null || failures.isOutOfMemory(error)) throw error;
      const message = `The interpreter itself failed, with ${failures.summary(error)}`;
      limitHit = failures.named(new Error(message), "InterpreterError");
      return undefined;
    }
  };

  function accept(text) {
    operations = parse(text);
    nextOperation = 1;
    if (operations.length > 0) perform(operations[0]);
  }

  function pump() {
    if (valueChars !== undefined) return takeValue();
    if (limitHit === undefined) {
      if (nextOperation < operations.length) return perform(operations[nextOperation++]);
      if (timers.fireNext()) return undefined;
      if (main !== undefined && callsOpen === 0) out += reply();
    }
    if (limitHit !== undefined) out += `l\t${failures.describe(limitHit, 1000)}\n`;
    if (printed) out += "o\t" + stringify(printed) + "\n";
    if (timers.count() > 0) out += "t\t" + timers.nextDue() + "\n";
    const lines = out;
    out = printed = "";
    operations = undefined;
    return lines;
  }

  // Two things that the engine does otherwise than Node. glue.wat hands them to us.
  const parseDate = (text) => (modules["date-parser"] ?? host.load("date-parser")).parse(text);
  function preparePattern(pattern, flags) {
    if (typeof flags !== "string") return pattern;
    if (includes(flags, "v")) return host.load("unicode-sets").translate(pattern, flags);
    const hasProperty = includes(flags, "u") && (includes(pattern, "\\p{") || includes(pattern, "\\P{"));
    return hasProperty && includes(flags, "i") ? host.load("unicode-sets").bracketProperties(pattern) : pattern;
  }

  return [guarded(accept), guarded(pump), rejected, preparePattern, parseDate];
}
