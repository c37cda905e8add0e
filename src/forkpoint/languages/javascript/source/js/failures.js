// Stack traces that point at the script as it was written, and thrown values as the host records them.
(host) => {
  const { stringify } = JSON;
  const { defineProperty, getPrototypeOf, hasOwn } = Object;
  const { isError } = Error;
  const method = (f) => Function.prototype.call.bind(f);
  const slice = method(String.prototype.slice);
  const indexOf = method(String.prototype.indexOf);
  const internalError = InternalError.prototype;

  const define = (target, name, value, enumerable = false) =>
    defineProperty(target, name, { __proto__: null, value, enumerable, writable: true, configurable: true });

  function attempt(action) {
    try {
      return action();
    } catch {
      return undefined;
    }
  }

  // Scripts are evaluated as "<input>", one line lower than they were written.
  Error.prepareStackTrace = (error, sites) => {
    let stack = attempt(() => (error.message ? `${error.name}: ${error.message}` : `${error.name}`)) ?? "Error";
    for (let i = 0; i < sites.length; i++) {
      const site = sites[i];
      if (site.getFileName() !== "<input>" || site.getLineNumber() < 2) continue;
      const place = `script:${site.getLineNumber() - 1}:${site.getColumnNumber()}`;
      const name = site.getFunctionName();
      stack += name && name !== "<eval>" ? `\n    at ${name} (${place})` : `\n    at ${place}`;
    }
    return stack;
  };
  // A hook of a script's own would be handed the bridge's functions, so from now on setting one does nothing.
  define(Error, "prepareStackTrace", undefined);

  const cut = (text, limit) =>
    text.length > limit ? `${slice(text, 0, limit)}… (${text.length - limit} more characters)` : text;

  function parts(thrown, limit) {
    const shown = () => host.load("inspect").inspect(thrown, limit);
    if (!isError(thrown) && typeof attempt(() => thrown.stack) !== "string") return ["Error", shown(), ""];
    const stack = attempt(() => `${thrown.stack}`) ?? "";
    const frames = indexOf(stack, "\n    at ");
    return [
      cut(attempt(() => `${thrown.name}`) ?? "Error", 100),
      cut(attempt(() => `${thrown.message}`) ?? shown(), limit),
      frames < 0 ? "" : cut(slice(stack, frames + 1), 2000),
    ];
  }

  // For the engine's messages that do not say what to do.
  const ADVICE = {
    __proto__: null,
    "not a function":
      "Something called on that line is not a function. Check the method's name, the type of the value before it, " +
      "and for a missing await.",
    "too many arguments in function call (only 999999 allowed)":
      "The array is too long to spread into a call. Use reduce, concat or a loop.",
  };
  const UNDEFINED = " is not defined";

  function advice(error, tools) {
    if (!isError(error)) return undefined;
    const shown = (value) => host.load("inspect").inspect(value, 1000);
    if (hasOwn(error, "cause")) return `Its cause: ${shown(error.cause)}`;
    if (hasOwn(error, "errors")) return `Its errors: ${shown(error.errors)}`;
    const { message } = error;
    const name = slice(message, 0, -UNDEFINED.length);
    if (message === name + UNDEFINED && hasOwn(tools, name)) return `To call the tool, write await tools.${name}({...}).`;
    return ADVICE[message];
  }

  // The line of a stack's innermost frame, or 0 if the script is in none of them.
  function lineOf(stack) {
    const start = typeof stack === "string" ? indexOf(stack, "script:") + 7 : 0;
    return start < 7 ? 0 : slice(stack, start, indexOf(stack, ":", start)) | 0;
  }

  return {
    attempt,
    lineOf,
    advice: (error, tools) => attempt(() => advice(error, tools)),
    named: (error, name) => define(error, "name", name),
    ofTool(error, name, tool, callStack) {
      const frames = typeof callStack === "string" ? indexOf(callStack, "\n    at ") : -1;
      define(error, "name", name);
      define(error, "stack", `${name}: ${error.message}\n    at tool ${tool}${frames < 0 ? "" : slice(callStack, frames)}`);
      return define(error, "tool", tool);
    },
    isOutOfMemory: (error) =>
      isError(error) && getPrototypeOf(error) === internalError && attempt(() => error.message) === "out of memory",
    // [type, message, stack] as JSON.
    describe(thrown, limit) {
      const found = parts(thrown, limit);
      return `[${stringify(found[0])},${stringify(found[1])},${stringify(found[2])}]`;
    },
    summary(thrown) {
      const found = parts(thrown, 500);
      return `${found[0]}: ${found[1]}`;
    },
  };
}
