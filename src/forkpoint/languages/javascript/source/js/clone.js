// structuredClone. Containers are created empty and filled from a queue, so depth costs no stack.
(host) => {
  const {
    Array,
    ArrayBuffer,
    DOMException,
    DataView,
    Date,
    Error,
    Map,
    Object,
    RegExp,
    Set,
    SharedArrayBuffer,
    Symbol,
    TypeError,
    Uint8Array,
  } = host.load("intrinsics");
  const { getPrototypeOf, defineProperty, getOwnPropertyDescriptor, hasOwn, keys } = Object;

  const types = (names) => new Map(names.split(" ").map((name) => [name, host.load("intrinsics")[name]]));
  const ERRORS = types("EvalError RangeError ReferenceError SyntaxError TypeError URIError");
  const BOXES = [...types("Number String Boolean BigInt").values()];
  const UNCLONEABLE = [...types("Promise WeakMap WeakSet WeakRef FinalizationRegistry Symbol Iterator").values()];

  function refuse(value) {
    throw new DOMException(`${host.load("inspect").inspect(value, 200)} could not be cloned.`, "DataCloneError");
  }

  const setOwn = (object, key, value, enumerable) =>
    defineProperty(object, key, { value, enumerable, writable: true, configurable: true });

  function fillFields(source, target, copy) {
    const names = keys(source);
    for (let index = 0; index < names.length; index++) {
      const name = names[index];
      if (name === "__proto__") setOwn(target, name, copy(source[name]), true);
      else target[name] = copy(source[name]);
    }
  }

  const fillMap = (source, target, copy) =>
    Map.prototype.forEach.call(source, (value, key) => target.set(copy(key), copy(value)));
  const fillSet = (source, target, copy) => Set.prototype.forEach.call(source, (value) => target.add(copy(value)));

  function fillError(source, target, copy) {
    if (hasOwn(source, "message")) setOwn(target, "message", `${source.message}`, false);
    setOwn(target, "stack", source.stack, false);
    const cause = getOwnPropertyDescriptor(source, "cause");
    if (cause) setOwn(target, "cause", copy(cause.value), false);
  }

  /** The new object, and the function that fills it if it has contents. */
  function create(value, copy) {
    if (Array.isArray(value)) return [new Array(value.length), fillFields];
    if (getPrototypeOf(value) === Object.prototype) return [{}, fillFields];
    if (value instanceof Date) return [new Date(Date.prototype.getTime.call(value))];
    if (value instanceof Map) return [new Map(), fillMap];
    if (value instanceof Set) return [new Set(), fillSet];
    if (value instanceof RegExp) return [new RegExp(value.source, value.flags)];
    if (value instanceof DOMException) return [new DOMException(value.message, value.name)];
    if (Error.isError(value)) return [new (ERRORS.get(value.name) ?? Error)(), fillError];
    if (value instanceof SharedArrayBuffer) return [value];
    if (value instanceof ArrayBuffer) {
      if (value.detached) refuse(value);
      const buffer = new ArrayBuffer(
        value.byteLength,
        value.resizable ? { maxByteLength: value.maxByteLength } : undefined,
      );
      new Uint8Array(buffer).set(new Uint8Array(value));
      return [buffer];
    }
    if (value instanceof DataView) return [new DataView(copy(value.buffer), value.byteOffset, value.byteLength)];
    if (ArrayBuffer.isView(value)) {
      const TypedArray = host.load("intrinsics")[value[Symbol.toStringTag]];
      return [new TypedArray(copy(value.buffer), value.byteOffset, value.length)];
    }
    const box = BOXES.find((type) => value instanceof type);
    if (box) return [Object(box.prototype.valueOf.call(value))];
    if (UNCLONEABLE.some((type) => value instanceof type)) refuse(value);
    return [{}, fillFields];
  }

  function structuredClone(root, options = undefined) {
    if (arguments.length === 0) throw new TypeError("structuredClone needs a value to clone.");
    const transferred = [...(options?.transfer ?? [])];
    if (!transferred.every((buffer) => buffer instanceof ArrayBuffer))
      throw new TypeError("Only an ArrayBuffer can be transferred.");
    const copies = new Map();
    const unfilled = [];

    function copy(value) {
      if (typeof value === "function" || typeof value === "symbol") refuse(value);
      if (typeof value !== "object" || value === null) return value;
      const known = copies.get(value);
      if (known) return known;
      const made = create(value, copy);
      copies.set(value, made[0]);
      if (made[1]) unfilled.push({ source: value, target: made[0], fill: made[1] });
      return made[0];
    }

    const result = copy(root);
    while (unfilled.length) {
      const { source, target, fill } = unfilled.pop();
      fill(source, target, copy);
    }
    for (const buffer of transferred) buffer.transfer(0);
    return result;
  }

  return { structuredClone };
}
