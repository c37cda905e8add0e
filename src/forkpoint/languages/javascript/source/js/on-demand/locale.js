// What the Intl classes share: finding a locale and its data, and reading options so that none is ever ignored.
(host) => {
  const { Array, JSON, Map, Math, Number, Object, RangeError, String, Symbol, TypeError, WeakMap } =
    host.load("intrinsics");

  const CACHED_FORMATS = 64;

  const quote = (value) => (typeof value === "string" ? JSON.stringify(value) : String(value));

  function localeList(locales) {
    if (locales === null) throw new TypeError('null is not a locale. Use one such as "en-US", or undefined.');
    if (locales === undefined) return [];
    return typeof locales === "string" ? [locales] : Array.from(locales, String);
  }

  const ask = (...question) => JSON.parse(host.ask(JSON.stringify(question)));

  /** Branches of a locale's CLDR data, each named by a path such as "days format". `data/locales.py` finds them. */
  const branchesOf = (locale, ...paths) => ask("locale", locale, ...paths.map((path) => path.split(" ")));

  /** Remembers `create(key)` for ever, for keys of which there are few. */
  function remembered(create) {
    const known = new Map();
    return (key) => (known.has(key) ? known : known.set(key, create(key))).get(key);
  }

  let tags;
  const supported = (tag) => (tags ??= ask("locales")).find((each) => each.toLowerCase() === tag.toLowerCase());

  /** Returns the name that resolvedOptions reports. Only the first of a list counts, since Node would have that one. */
  function checkLocale(locales) {
    const [first = "default"] = localeList(locales);
    const found = first === "default" || first === "en-US" ? "en-US" : supported(first);
    if (found) return found;
    throw new RangeError(`The locale ${quote(first)} is not supported. Use one of: ${tags.join(" ")}.`);
  }

  /** Splits a pattern such as "{0} km", and puts lists of parts in its places. */
  const fillParts = (pattern, fillings, partsOfText = (value) => [{ type: "literal", value }]) =>
    pattern
      .split(/\{(\d)\}/)
      .flatMap((piece, index) => (index % 2 ? fillings[piece] : piece ? partsOfText(piece) : []));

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
    constructor.supportedLocalesOf = (locales) =>
      localeList(locales)
        .map(supported)
        .filter((tag) => tag);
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

  /** Copies that a script may change, with neighbouring literals joined. */
  function ownParts(parts) {
    const copies = [];
    for (const part of parts) {
      if (part.type === "literal" && copies.at(-1)?.type === "literal") copies.at(-1).value += part.value;
      else copies.push({ ...part });
    }
    return copies;
  }

  const isTurkish = (locales) => checkLocale(locales).startsWith("tr");

  return {
    ask,
    branchesOf,
    remembered,
    fillParts,
    checkLocale,
    oneOf,
    between,
    readOptions,
    cached,
    intlClass,
    ownParts,
    joinParts: (parts) => parts.reduce((text, part) => text + part.value, ""),

    // Methods of String and Array. The engine's own ignore their arguments.
    toLocaleLowerCase(locales) {
      const text = isTurkish(locales)
        ? String.prototype.replace.call(this, /İ|I\u0307/g, "i").replaceAll("I", "ı")
        : this;
      return String.prototype.toLowerCase.call(text);
    },
    toLocaleUpperCase(locales) {
      const text = isTurkish(locales) ? String.prototype.replaceAll.call(this, "i", "İ") : this;
      return String.prototype.toUpperCase.call(text);
    },
    toLocaleString(locales, options) {
      return Array.from(this, (item) => item?.toLocaleString(locales, options)).join(",");
    },
  };
}
