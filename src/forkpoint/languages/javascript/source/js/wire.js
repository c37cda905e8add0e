// Values as they cross to and from the host. values.py describes the text and holds the same limits.
// Like the bridge, this uses only built-ins captured at boot.
() => {
  const { parse, stringify } = JSON;
  const { create, defineProperty, getPrototypeOf, hasOwn, keys, setPrototypeOf } = Object;
  const { values: valuesOf, prototype: objectPrototype } = Object;
  const { isArray } = Array;
  const { isView } = ArrayBuffer;
  const { isError } = Error;
  const { BigInt, Map, Number, TypeError, Uint8Array } = globalThis;
  const { fromBase64 } = Uint8Array;
  const method = (f) => Function.prototype.call.bind(f);
  const getter = (prototype, name) => method(Object.getOwnPropertyDescriptor(prototype, name).get);
  const toBase64 = method(Uint8Array.prototype.toBase64);
  const toExponential = method(Number.prototype.toExponential);
  const toISOString = method(Date.prototype.toISOString);
  const getTime = method(Date.prototype.getTime);
  const slice = method(String.prototype.slice);
  const join = method(Array.prototype.join);
  const exec = method(RegExp.prototype.exec);
  const mapGet = method(Map.prototype.get);
  const mapSet = method(Map.prototype.set);
  const mapEach = method(Map.prototype.forEach);
  const setEach = method(Set.prototype.forEach);
  const mapSize = getter(Map.prototype, "size");
  const setSize = getter(Set.prototype, "size");
  const objectTag = method(objectPrototype.toString);
  const viewKind = getter(getPrototypeOf(Uint8Array.prototype), Symbol.toStringTag);

  const MAX_CHARS = 32 * 2 ** 20;
  const MAX_DEPTH = 200;
  const HEAVY_CHARS = 2000;
  const CHARS_PER_ITEM = 2; // At least one character and a comma.
  // A result's limit must also bound the time. An item takes as long as this many characters, natively and by hand.
  const CHARS_PER_RESULT_ITEM = 8;
  const CHARS_PER_RESULT_STEP = 32;
  const MAX_DIGITS = 4000;
  const MAX_SAFE = Number.MAX_SAFE_INTEGER;
  const TAG = "$fp";
  const IDENTIFIER = /^[A-Za-z_$][\w$]*$/;

  // Thrown inside the walk. Each level adds its step to the path on the way out.
  class Refusal {
    #brand;
    path = "";
    reason = "";
    constructor(reason) {
      this.reason = reason;
    }
    static is(thrown) {
      return typeof thrown === "object" && thrown !== null && #brand in thrown;
    }
  }
  const tooLarge = () => new Refusal(`it is larger than the limit of ${MAX_CHARS} characters of JSON`);

  function within(thrown, key) {
    if (Refusal.is(thrown)) {
      const step = typeof key === "string" && exec(IDENTIFIER, key) ? `.${key}` : `[${stringify(key)}]`;
      thrown.path = step + thrown.path;
    }
    return thrown;
  }

  const tagged = (kind, text) => `{"${TAG}":"${kind}","v":${text}}`;

  function number(value) {
    if (value <= MAX_SAFE && value >= -MAX_SAFE) return value === 0 && 1 / value < 0 ? "-0.0" : "" + value;
    // With an exponent, Python reads a float and does not take rounded digits for exact ones.
    return value - value === 0 ? toExponential(value) : tagged("float", `"${value}"`);
  }

  function bigint(value) {
    const digits = `${value}`;
    if (digits.length > MAX_DIGITS) throw new Refusal(`it has more than ${MAX_DIGITS} digits`);
    return value <= MAX_SAFE && value >= -MAX_SAFE ? digits : tagged("int", `"${digits}"`);
  }

  let stepsLeft;

  function text(value, depth) {
    if (--stepsLeft < 0) throw tooLarge();
    const type = typeof value;
    if (type === "string") return stringify(value);
    if (type === "number") return number(value);
    if (value === null || value === undefined) return "null";
    if (type === "object") {
      if (depth >= MAX_DEPTH) throw new Refusal(`it contains itself, or is nested more than ${MAX_DEPTH} deep`);
      // Near the top only: each level that is not plain walks what lies below it once more.
      if (depth < 2 && survey(value, depth)) return stringify(value) ?? "null";
      if (isArray(value)) return array(value, value.length, depth + 1);
      const prototype = getPrototypeOf(value);
      const plain = (prototype === objectPrototype || prototype === null) && !hasOwn(value, "toJSON");
      return plain ? object(value, depth + 1) : instance(value, depth);
    }
    if (type === "boolean") return value ? "true" : "false";
    if (type === "bigint") return bigint(value);
    throw new Refusal(`it is a ${type}`);
  }

  // Appending to one long string would take quadratic time.
  const newParts = () => setPrototypeOf([], null);

  function array(items, length, depth) {
    if (length * 2 > MAX_CHARS) throw tooLarge();
    const parts = newParts();
    let size = 0;
    let index = 0;
    try {
      for (; index < length && size <= MAX_CHARS; index++) size += (parts[index] = text(items[index], depth)).length;
    } catch (thrown) {
      throw within(thrown, index);
    }
    if (size > MAX_CHARS) throw tooLarge();
    return `[${join(parts, ",")}]`;
  }

  function object(fields, depth) {
    const names = keys(fields);
    const asPairs = hasOwn(fields, TAG);
    const parts = newParts();
    let size = 0;
    let name;
    try {
      for (let i = 0; i < names.length && size <= MAX_CHARS; i++) {
        const value = fields[(name = names[i])];
        if (value === undefined) continue;
        const part = stringify(name) + (asPairs ? "," : ":") + text(value, depth);
        parts[parts.length] = asPairs ? "[" + part + "]" : part;
        size += part.length;
      }
    } catch (thrown) {
      throw within(thrown, name);
    }
    if (size > MAX_CHARS) throw tooLarge();
    return asPairs ? tagged("object", `[${join(parts, ",")}]`) : `{${join(parts, ",")}}`;
  }

  // The state of one survey. `room` counts down a lower bound on the text's length, and ends the walk
  // below zero. Heavy containers are remembered, so that a shared graph is measured without unfolding it.
  let room, itemChars, heavy, shared;

  // Whether the native JSON.stringify, which is several times faster, would say what `text` says.
  function survey(container, depth, maxChars = MAX_CHARS, charsPerItem = CHARS_PER_ITEM) {
    room = maxChars;
    itemChars = charsPerItem;
    shared = false;
    heavy = undefined;
    const plain = isPlain(container, depth);
    heavy = undefined;
    if (shared && room < 0 && room !== -Infinity) throw tooLarge();
    return plain && room >= 0;
  }

  function isPlain(container, depth) {
    const known = heavy && mapGet(heavy, container);
    if (known && depth <= known.depth) {
      shared = true;
      room -= known.size;
      return known.plain;
    }
    if (depth >= MAX_DEPTH) room = -Infinity;
    if ("toJSON" in container) return false;
    let items = container;
    let plain = true;
    if (!isArray(container)) {
      plain = getPrototypeOf(container) === objectPrototype && !(TAG in container);
      items = plain ? valuesOf(container) : itemsOf(container);
      if (items === undefined) return false;
    }
    const length = items.length;
    const before = room;
    if ((room -= 1 + itemChars * length) < 0) return false;
    for (let i = 0; i < length; i++) {
      const item = items[i];
      const type = typeof item;
      if (type === "string") room -= item.length;
      else if (type === "number") {
        if (!(item <= MAX_SAFE && item >= -MAX_SAFE) || (item === 0 && 1 / item < 0)) plain = false;
      } else if (type === "object") {
        if (item !== null && !isPlain(item, depth + 1)) {
          if (room < 0) return false;
          plain = false;
        }
      } else if (type !== "boolean" && type !== "undefined") plain = false;
    }
    if (before - room > HEAVY_CHARS) mapSet((heavy ??= new Map()), container, { size: before - room, depth, plain });
    return plain;
  }

  // What the survey walks in an object that is not plain. Of one that cannot fit, only the length matters.
  function itemsOf(value) {
    const kind = slice(objectTag(value), 8, -1);
    if (kind === "Map" || kind === "Set") {
      const length = (kind === "Map" ? mapSize : setSize)(value);
      if (length * itemChars > room) return { length };
      const items = newParts();
      (kind === "Map" ? mapEach : setEach)(value, (item) => (items[items.length] = item));
      return items;
    }
    if (kind === "Uint8Array" || kind === "ArrayBuffer" || kind === "DataView") room -= value.byteLength;
    else if (viewKind(value) !== undefined) room -= value.length * itemChars;
    else if (kind !== "String") return valuesOf(value);
    return undefined;
  }

  // Most arguments are a few strings and numbers. Writing those by hand costs half as much.
  const keyTexts = create(null);
  let keysKept = 0;
  function flatText(value) {
    if (typeof value !== "object" || value === null || getPrototypeOf(value) !== objectPrototype) return undefined;
    const names = keys(value);
    if (names.length === 0 || names.length > 4) return undefined;
    let result = "{";
    for (let i = 0; i < names.length; i++) {
      const name = names[i];
      let key = keyTexts[name];
      if (key === undefined) {
        if (name === TAG || name.length > 50 || keysKept >= 1000) return undefined;
        key = keyTexts[name] = stringify(name) + ":";
        keysKept++;
      }
      const item = value[name];
      if (typeof item === "number") key += number(item);
      else if (typeof item === "string") key += stringify(item);
      else return undefined;
      result += i ? "," + key : key;
    }
    return result + "}";
  }

  function bytes(view) {
    if (view.length > MAX_CHARS) throw tooLarge();
    return tagged("bytes", '"' + toBase64(view) + '"');
  }

  function instance(value, depth) {
    if (viewKind(value) !== undefined) {
      return viewKind(value) === "Uint8Array" ? bytes(value) : array(value, value.length, depth + 1);
    }
    if (isView(value)) return bytes(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
    const kind = slice(objectTag(value), 8, -1);
    const copy = create(null);
    switch (kind) {
      case "Date":
        if (getTime(value) !== getTime(value)) throw new Refusal("it is an invalid Date");
        return `"${toISOString(value)}"`;
      case "ArrayBuffer":
        return bytes(new Uint8Array(value));
      case "Set": {
        let length = 0;
        setEach(value, (item) => (copy[length++] = item));
        return array(copy, length, depth + 1);
      }
      case "Map":
        mapEach(value, (item, key) => {
          if (typeof key !== "string") throw new Refusal("it is a Map with a key that is not a string; pass [...map]");
          copy[key] = item;
        });
        return object(copy, depth + 1);
      case "Promise":
        throw new Refusal("it is a Promise; await it first");
      case "Number":
      case "String":
      case "Boolean":
      case "BigInt":
        return text(value.valueOf(), depth + 1);
    }
    if (typeof value.toJSON === "function" && value.toJSON !== objectPrototype.toJSON) {
      return text(value.toJSON(), depth + 1);
    }
    if (isError(value)) return object({ __proto__: null, name: value.name, message: value.message, ...value }, depth + 1);
    // A RegExp, an iterator or a WeakMap would silently arrive as {}.
    if (kind !== "Object" && keys(value).length === 0) throw new Refusal(`it is a ${kind}; convert it to plain data`);
    return object(value, depth + 1);
  }

  function untag(_, value) {
    if (typeof value !== "object" || value === null || !hasOwn(value, TAG)) return value;
    const kind = value[TAG];
    if (kind === "int") return BigInt(value.v);
    if (kind === "float") return Number(value.v);
    if (kind === "bytes") return fromBase64(value.v);
    const result = {};
    for (let i = 0; i < value.v.length; i++) {
      const field = { __proto__: null, value: value.v[i][1], enumerable: true, writable: true, configurable: true };
      defineProperty(result, value.v[i][0], field);
    }
    return result;
  }

  return {
    decode: (source) => parse(source, untag),
    // Undefined, or an exception, for a value that is too large or cannot cross.
    encodeResult(value, maxChars) {
      const limit = maxChars < MAX_CHARS ? maxChars : MAX_CHARS;
      if (typeof value === "string" && value.length > limit) return undefined;
      const isObject = typeof value === "object" && value !== null;
      const plain = isObject && survey(value, 0, limit, CHARS_PER_RESULT_ITEM);
      if (isObject && room < 0) return undefined;
      stepsLeft = (isObject ? room : limit) / CHARS_PER_RESULT_STEP;
      const result = plain ? stringify(value) : text(value, 0);
      return result.length > MAX_CHARS ? undefined : result;
    },
    encode(value) {
      stepsLeft = MAX_CHARS;
      try {
        const result = flatText(value) ?? text(value, 0);
        if (result.length > MAX_CHARS) throw tooLarge();
        return result;
      } catch (thrown) {
        if (!Refusal.is(thrown)) throw thrown;
        const path = thrown.path.length > 120 ? slice(thrown.path, 0, 120) + "…" : thrown.path;
        throw new TypeError(`args${path} cannot be passed to a tool: ${thrown.reason}.`);
      }
    },
  };
}
