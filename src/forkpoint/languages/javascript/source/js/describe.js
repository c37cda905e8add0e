// What each kind of value looks like in print: a piece of text, or a listing of entries for `inspect` to lay out.
//
// Scripts may replace any built-in, so this file captures what it needs at boot and avoids syntax that looks methods up
// (for-of, spread, array destructuring).
(host) => {
  const { getPrototypeOf, getOwnPropertyDescriptor, ownKeys } = Reflect;
  const { hasOwn, is } = Object;
  const { isArray } = Array;
  const { min, max, floor } = Math;
  const { stringify } = JSON;
  const { toStringTag } = Symbol;
  const { Map, String } = globalThis;
  const objectPrototype = Object.prototype;
  const typedArrayPrototype = getPrototypeOf(Uint8Array.prototype);

  const unbind = Function.prototype.bind.bind(Function.prototype.call);
  const getter = (prototype, key) => unbind(getOwnPropertyDescriptor(prototype, key).get);
  const slice = unbind(String.prototype.slice);
  const charCodeAt = unbind(String.prototype.charCodeAt);
  const exec = unbind(RegExp.prototype.exec);
  const isEnumerable = unbind(objectPrototype.propertyIsEnumerable);
  const functionSource = unbind(Function.prototype.toString);
  const mapGet = unbind(Map.prototype.get);
  const mapSet = unbind(Map.prototype.set);
  const typedLength = getter(typedArrayPrototype, "length");

  const IDENTIFIER = /^(?:[A-Za-z_$][\w$]*|0|[1-9]\d*)$/;
  const CLASS = /^class[\s{]/;
  const LONGEST_ARRAY_WITH_FIELDS = 100; // Finding an array's named fields means listing all its indices.
  const LONGEST_CHAIN = 64; // A Proxy can invent prototypes for ever.

  const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

  function head(text, length) {
    const last = charCodeAt(text, length - 1);
    return slice(text, 0, last >= 0xd800 && last <= 0xdbff ? length - 1 : length);
  }

  /** Text that is not a string value, such as a name or a message. */
  function shorten(text, room) {
    if (text.length <= room) return text;
    const kept = head(text, max(room - 32, 8));
    return `${kept}... ${counted(text.length - kept.length, "more character")}`;
  }

  function showString(text, room, quoted) {
    if (text.length <= room) {
      const whole = quoted ? stringify(text) : text;
      if (whole.length <= room) return whole;
    }
    for (let length = max(min(room - 56, text.length - 1), 0); ; length = floor(length * 0.75)) {
      const kept = head(text, length);
      const rest = counted(text.length - kept.length, "more character");
      const shown = `${quoted ? stringify(kept) : kept}... ${rest}, see .slice(${kept.length})`;
      if (shown.length <= room || length === 0) return shown;
    }
  }

  function showPrimitive(value) {
    if (typeof value === "bigint") return `${value}n`;
    return is(value, -0) ? "-0" : String(value);
  }

  function showKey(key) {
    if (typeof key === "symbol") return `[${shorten(String(key), 200)}]`;
    return key.length <= 200 && exec(IDENTIFIER, key) ? key : showString(key, 1000, true);
  }

  /** Reads a possibly inherited property, unless that would run a getter. */
  function dataProperty(object, key) {
    for (let hops = 0; object !== null && hops < LONGEST_CHAIN; hops++, object = getPrototypeOf(object)) {
      const property = getOwnPropertyDescriptor(object, key);
      if (property) return hasOwn(property, "value") ? property.value : undefined;
    }
    return undefined;
  }

  function textProperty(object, key) {
    const value = dataProperty(object, key);
    return typeof value === "string" ? value : "";
  }

  function className(object) {
    const constructor = dataProperty(getPrototypeOf(object), "constructor");
    const name = typeof constructor === "function" ? textProperty(constructor, "name") : "";
    return shorten(name && name !== "Object" ? name : textProperty(object, toStringTag), 200);
  }

  // An object is described by a string, or by a listing of its entries. `next()` gives an entry, {label, value} or
  // {label, text}, and advances `done`; `rest()` is the note for the entries that did not fit.
  const listing = (open, close, count, next, rest) => ({ __proto__: null, open, close, count, done: 0, next, rest });
  const valueEntry = (label, value) => ({ label, value, text: undefined });
  const textEntry = (label, text) => ({ label, value: undefined, text });

  function propertyEntry(label, property) {
    if (!property) return textEntry(label, "undefined");
    if (hasOwn(property, "value")) return valueEntry(label, property.value);
    return textEntry(label, property.get ? (property.set ? "[Getter/Setter]" : "[Getter]") : "[Setter]");
  }

  const fieldEntry = (object, key) => propertyEntry(`${showKey(key)}: `, getOwnPropertyDescriptor(object, key));

  // Keys are listed once per call of inspect, however often a shared graph comes back to an object.
  let knownKeys;

  function visibleKeys(object) {
    let visible = mapGet(knownKeys, object);
    if (visible) return visible;
    visible = ownKeys(object);
    let count = 0;
    for (let index = 0; index < visible.length; index++) {
      if (isEnumerable(object, visible[index])) visible[count++] = visible[index];
    }
    visible.length = count;
    mapSet(knownKeys, object, visible);
    return visible;
  }

  function fields(object, name, keys = visibleKeys(object)) {
    const list = listing(
      name ? `${name} {` : "{",
      "}",
      keys.length,
      () => fieldEntry(object, keys[list.done++]),
      () => `${counted(list.count - list.done, "more key")}, see Object.entries(x).slice(${list.done})`,
    );
    return list;
  }

  const withFields = (object, text, keys = visibleKeys(object)) => (keys.length ? fields(object, text, keys) : text);

  /** The position of the first key that is not an index below `index`. Indices come first, in order. */
  function firstKeyFrom(keys, index) {
    let low = 0;
    for (let high = keys.length; low < high;) {
      const middle = (low + high) >>> 1;
      const key = keys[middle];
      if (typeof key === "string" && `${key >>> 0}` === key && +key < index) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  function endOfHoles(array, start, length) {
    for (let index = start; index < start + 32; index++) if (index >= length || hasOwn(array, index)) return index;
    const keys = visibleKeys(array);
    const position = firstKeyFrom(keys, start);
    return position < firstKeyFrom(keys, length) ? +keys[position] : length;
  }

  function items(array, length, name, keys = []) {
    const firstField = firstKeyFrom(keys, length);
    const next = () => {
      const index = list.done++;
      if (index >= length) return fieldEntry(array, keys[firstField + index - length]);
      const property = getOwnPropertyDescriptor(array, index);
      if (property) return propertyEntry("", property);
      list.done = endOfHoles(array, index + 1, length);
      return textEntry("", `<${counted(list.done - index, "empty item")}>`);
    };
    const rest = () =>
      list.done < length
        ? `${counted(length - list.done, "more item")}, see .slice(${list.done})`
        : `${counted(list.count - list.done, "more key")}, see Object.keys(x)`;
    const list = listing(name ? `${name}(${length}) [` : "[", "]", length + keys.length - firstField, next, rest);
    return list;
  }

  const pairs = (prototype, entry) => {
    const size = getter(prototype, "size");
    const entries = unbind(prototype.entries);
    const advance = unbind(entries(new prototype.constructor()).next);
    return (collection, name) => {
      const iterator = entries(collection);
      const next = () => {
        list.done++;
        return entry(advance(iterator).value);
      };
      const rest = () => `${counted(list.count - list.done, "more item")}, see [...x].slice(${list.done})`;
      const list = listing(`${name}(${size(collection)}) {`, "}", size(collection), next, rest);
      return list;
    };
  };

  /** A Map's entry: a listing without brackets, since its key can be an object too. */
  function arrowEntry(pair) {
    const list = listing(
      "",
      "",
      2,
      () => valueEntry("", pair[list.done++]),
      () => "",
    );
    list.separator = " => ";
    return textEntry("", list);
  }

  function describeError(error, name, message, room, isTop) {
    const title = shorten(message ? `${name}: ${message}` : name, max(floor(room * 0.9) - 4, 0));
    const visible = visibleKeys(error);
    const keys = { __proto__: null, length: 0 };
    for (let index = 0; index < visible.length; index++) {
      const key = visible[index];
      if (key !== "name" && key !== "message" && key !== "stack") keys[keys.length++] = key;
    }
    if (hasOwn(error, "cause") && !isEnumerable(error, "cause")) keys[keys.length++] = "cause";
    if (hasOwn(error, "errors") && !isEnumerable(error, "errors")) keys[keys.length++] = "errors";
    return withFields(error, isTop ? title : `[${title}]`, keys);
  }

  function describeFunction(callable) {
    const name = shorten(textProperty(callable, "name"), 200);
    if (exec(CLASS, functionSource(callable))) return withFields(callable, `[class ${name || "(anonymous)"}]`);
    return withFields(callable, `[${className(callable) || "Function"}${name ? `: ${name}` : " (anonymous)"}]`);
  }

  // By prototype. Each describer throws for an object that only inherits from the prototype.
  const describers = new Map();
  const register = (prototype, describer) => void mapSet(describers, prototype, describer);
  const single = (open, close, entry) => {
    const list = listing(
      open,
      close,
      1,
      () => (list.done++, entry),
      () => "",
    );
    return list;
  };

  register(Map.prototype, pairs(Map.prototype, arrowEntry));
  register(
    Set.prototype,
    pairs(Set.prototype, (pair) => valueEntry("", pair[0])),
  );
  register(typedArrayPrototype, (array, name) => items(array, typedLength(array), name));
  register(Error.prototype, (error, name, room, isTop) => {
    const stated = textProperty(error, "name");
    const title = stated === "Error" && !hasOwn(error, "name") ? name : stated;
    return describeError(error, title || name || "Error", textProperty(error, "message"), room, isTop);
  });
  register(Promise.prototype, (promise, name) => {
    const state = host.peek(promise);
    if (state[0] === "pending") return `${name} {<pending>}`;
    return single(`${name} {`, "}", valueEntry(state[0] === "rejected" ? "<rejected> " : "", state[1]));
  });
  register(Iterator.prototype, (iterator, name) => {
    const tag = textProperty(iterator, toStringTag);
    return tag ? `[${shorten(tag, 200)}: see [...x] for its items]` : fields(iterator, name);
  });
  {
    const name = getter(DOMException.prototype, "name");
    const message = getter(DOMException.prototype, "message");
    register(DOMException.prototype, (error, _, room, isTop) =>
      describeError(error, name(error), message(error), room, isTop),
    );
    const time = unbind(Date.prototype.getTime);
    const iso = unbind(Date.prototype.toISOString);
    register(Date.prototype, (date) => withFields(date, is(time(date), NaN) ? "Invalid Date" : iso(date)));
    const source = getter(RegExp.prototype, "source");
    const hasSets = getter(RegExp.prototype, "unicodeSets");
    const flags = Object.entries({
      d: "hasIndices",
      g: "global",
      i: "ignoreCase",
      m: "multiline",
      s: "dotAll",
      u: "unicode",
      v: "unicodeSets",
      y: "sticky",
    }).map(([letter, key]) => ({ letter, isSet: getter(RegExp.prototype, key) }));
    register(RegExp.prototype, (pattern) => {
      let text = `/${source(pattern)}/`;
      for (let index = 0; index < flags.length; index++) {
        const { letter, isSet } = flags[index];
        // To the engine's own getter, the flag v is the flag u too.
        if (isSet(pattern) && !(letter === "u" && hasSets(pattern))) text += letter;
      }
      return text;
    });
  }
  for (const { prototype } of [Number, String, Boolean, BigInt, Symbol]) {
    const valueOf = unbind(prototype.valueOf);
    register(prototype, (box, name) => single(`[${name}: `, "]", valueEntry("", valueOf(box))));
  }
  for (const { prototype } of [ArrayBuffer, SharedArrayBuffer, DataView]) {
    const byteLength = getter(prototype, "byteLength");
    register(prototype, (buffer, name) => `${name} {byteLength: ${byteLength(buffer)}}`);
  }
  for (const { prototype } of [WeakMap, WeakSet, WeakRef])
    register(prototype, (_, name) => `${name} {<items unknown>}`);

  function describe(object, room, isTop) {
    if (typeof object === "function") return describeFunction(object);
    let prototype = getPrototypeOf(object);
    if (isArray(object)) {
      const name = className(object);
      const length = getOwnPropertyDescriptor(object, "length").value;
      const keys = length <= LONGEST_ARRAY_WITH_FIELDS ? visibleKeys(object) : [];
      return items(object, length, name === "Array" ? "" : name, keys);
    }
    if (prototype === null || prototype === objectPrototype) return fields(object, "");
    const name = className(object);
    for (let hops = 0; prototype !== null && hops < LONGEST_CHAIN; hops++, prototype = getPrototypeOf(prototype)) {
      const describer = mapGet(describers, prototype);
      if (!describer) continue;
      try {
        return describer(object, name, room, isTop);
      } catch {
        break;
      }
    }
    return fields(object, name);
  }

  /** Prints instances of one of our own classes as the fields of `view(instance)`. */
  const showAs = (prototype, view) => register(prototype, (object, name) => fields(view(object), name));

  /** Runs one printing. A Proxy's trap may start another inside it. */
  function withFreshKeys(print) {
    const outerKeys = knownKeys;
    knownKeys = new Map();
    try {
      return print();
    } finally {
      knownKeys = outerKeys;
    }
  }

  return { describe, showAs, withFreshKeys, showString, showPrimitive, shorten, single, valueEntry, textEntry };
}
