// What the Intl classes share: the one locale we have, and reading options so that none is ever ignored.
(host) => {
  const { Array, JSON, Map, Math, Number, Object, RangeError, String, Symbol, TypeError, WeakMap } =
    host.load("intrinsics");

  const OURS = /^(?:en|en-US|default)$/i;
  const CACHED_FORMATS = 64;

  const quote = (value) => (typeof value === "string" ? JSON.stringify(value) : String(value));

  function localeList(locales) {
    if (locales === null) throw new TypeError('null is not a locale. Use "en-US" or undefined.');
    if (locales === undefined) return [];
    return typeof locales === "string" ? [locales] : Array.from(locales, String);
  }

  /** Returns the name that resolvedOptions reports. */
  function checkLocale(locales) {
    const [first = "en-US"] = localeList(locales);
    if (OURS.test(first)) return first.length === 2 ? "en" : "en-US";
    throw new RangeError(`The locale ${quote(first)} is not supported. Use "en-US", or build the text by hand.`);
  }

  const oneOf =
    (...allowed) =>
    (value, name) => {
      if (allowed.includes(String(value))) return String(value);
      throw new RangeError(`${name}: ${quote(value)} is not supported. Use ${allowed.map(quote).join(", ")}.`);
    };

  const between = (least, most) => (value, name) => {
    if (Number(value) >= least && Number(value) <= most) return Math.floor(value);
    throw new RangeError(`${name} value is out of range: ${quote(value)} is not between ${least} and ${most}.`);
  };

  const anyMatcher = oneOf("lookup", "best fit");

  /** Converts each option with its reader, `(value, name) => value`. */
  function readOptions(owner, options, readers) {
    if (options === null) throw new TypeError(`The options of ${owner} must be an object, not null.`);
    if (typeof options === "string") throw new TypeError(`The options of ${owner} must be an object, not a string.`);
    const result = { __proto__: null };
    for (const name in options) {
      const value = options[name];
      if (value === undefined) continue;
      if (name === "localeMatcher") anyMatcher(value, name);
      else if (Object.hasOwn(readers, name)) result[name] = readers[name](value, name);
      else {
        const known = Object.keys(readers).join(", ");
        throw new RangeError(`The option ${quote(name)} of ${owner} is not supported. It has: ${known}.`);
      }
    }
    return result;
  }

  /** Remembers `create(locales, options)`, since toLocaleString and localeCompare get equal options in every call. */
  function cached(create) {
    const known = new Map();
    return (locales, options) => {
      if (typeof options !== "object" ? options !== undefined : options === null) return create(locales, options);
      if (typeof locales !== "string" && locales !== undefined) return create(locales, options);
      let key = locales === undefined ? "" : ":" + locales;
      for (const name in options) {
        const value = options[name];
        if (typeof value === "object") return create(locales, options);
        key += "\0" + name + (typeof value === "string" ? "\0" : "\x01") + value;
      }
      let made = known.get(key);
      if (!made) {
        if (known.size >= CACHED_FORMATS) known.clear();
        known.set(key, (made = create(locales, options)));
      }
      return made;
    };
  }

  /**
   * An Intl constructor, callable with or without `new`. `create` returns an object with `resolved` and a function for
   * each of `methods`, which are bound so that `list.map(format.format)` works.
   */
  function intlClass(name, create, methods, missing = []) {
    const implementations = new WeakMap();
    const constructor = function (locales, options) {
      const instance = new.target ? this : Object.create(constructor.prototype);
      implementations.set(instance, create(locales, options));
      return instance;
    };
    const of = (instance) => {
      if (implementations.has(instance)) return implementations.get(instance);
      throw new TypeError(`The receiver is not an Intl.${name}.`);
    };
    const { prototype } = constructor;
    const define = (key, property) => Object.defineProperty(prototype, key, { ...property, configurable: true });
    Object.defineProperty(constructor, "name", { value: name });
    constructor.supportedLocalesOf = (locales) => localeList(locales).filter((locale) => OURS.test(locale));
    define(Symbol.toStringTag, { value: `Intl.${name}` });
    define("resolvedOptions", {
      writable: true,
      value() {
        return Object.fromEntries(Object.entries(of(this).resolved).filter(([, value]) => value !== undefined));
      },
    });
    for (const method of methods) {
      define(method, {
        get() {
          return of(this)[method];
        },
      });
    }
    for (const method of missing) {
      define(method, {
        value() {
          throw new TypeError(`Intl.${name}.prototype.${method} is not supported. Format each value by itself.`);
        },
      });
    }
    return constructor;
  }

  return {
    checkLocale,
    oneOf,
    between,
    readOptions,
    cached,
    intlClass,
    joinParts: (parts) => parts.reduce((text, part) => text + part.value, ""),

    // Methods of String and Array. The engine's own ignore their arguments.
    toLocaleLowerCase(locales) {
      checkLocale(locales);
      return String.prototype.toLowerCase.call(this);
    },
    toLocaleUpperCase(locales) {
      checkLocale(locales);
      return String.prototype.toUpperCase.call(this);
    },
    toLocaleString(locales, options) {
      return Array.from(this, (item) => item?.toLocaleString(locales, options)).join(",");
    },
  };
}
