// Where the engine's own built-ins would silently differ from Node's.
(host) => {
  const { apply, defineProperty } = Reflect;
  const { AggregateError } = globalThis;
  const { define } = host.load("globals");

  const { sort, toSorted } = Array.prototype;
  const { isArray, from } = Array;
  const sorting = {
    sort(compare) {
      return typeof compare === "function" && isArray(this)
        ? host.load("sort").sort(this, compare, sort)
        : apply(sort, this, [compare]);
    },
    toSorted(compare) {
      return typeof compare === "function"
        ? host.load("sort").sort(from(this), compare, sort)
        : apply(toSorted, this, [compare]);
    },
  };
  define(Array.prototype, "sort", sorting.sort);
  define(Array.prototype, "toSorted", sorting.toSorted);

  for (const name of ["toString", "toTimeString"]) {
    const original = Date.prototype[name];
    define(Date.prototype, name, function () {
      const text = apply(original, this, []);
      return text === "Invalid Date" ? text : `${text} (Coordinated Universal Time)`;
    });
  }

  // A pattern with the flag v has the engine's bit for the flag u too: see runtime.toml.
  const { getOwnPropertyDescriptor } = Reflect;
  const [hasU, hasV] = ["unicode", "unicodeSets"].map((name) => getOwnPropertyDescriptor(RegExp.prototype, name).get);
  const flags = {
    get unicode() {
      return apply(hasU, this, []) && !apply(hasV, this, []);
    },
  };
  defineProperty(RegExp.prototype, "unicode", { get: getOwnPropertyDescriptor(flags, "unicode").get });

  // The engine makes a date out of almost any text. For the constructor, see parseDate in bridge.js.
  const parseInEngine = Date.parse;
  define(Date, "parse", { parse: (text) => host.load("date-parser").parse(`${text}`) }.parse);

  for (const name of ["$1", "$2", "$3", "$4", "$5", "$6", "$7", "$8", "$9", "lastMatch"]) {
    const get = () => {
      throw new TypeError(`RegExp.${name} is not supported. Use the array that text.match(pattern) returns.`);
    };
    defineProperty(RegExp, name, { get, configurable: true });
  }

  // The engine takes the top bit for a sign when there are 32 bits or more.
  const { asUintN } = BigInt;
  const toBigInt = BigInt;
  const { trunc } = Math;
  const bigints = {
    asUintN(bits, value) {
      const wrapped = asUintN(bits, value);
      return wrapped < 0n ? wrapped + (1n << toBigInt(trunc(bits))) : wrapped;
    },
    toJSON() {
      return rawJSON(`${this}`);
    },
  };
  define(BigInt, "asUintN", bigints.asUintN);

  // A BigInt is written as its digits. A replacer still gets the BigInt, as it does where there is no toJSON.
  const { stringify, rawJSON, isRawJSON } = JSON;
  const json = {
    stringify(value, replacer, space) {
      if (typeof replacer !== "function") return stringify(value, replacer, space);
      const replace = function (key, item) {
        const isDigits = typeof item === "object" && isRawJSON(item) && typeof this[key] === "bigint";
        const replaced = apply(replacer, this, [key, isDigits ? this[key] : item]);
        return typeof replaced === "bigint" ? rawJSON(`${replaced}`) : replaced;
      };
      return stringify(value, replace, space);
    },
  };
  define(BigInt.prototype, "toJSON", bigints.toJSON);
  define(JSON, "stringify", json.stringify);

  const { any } = Promise;
  const promises = {
    any(candidates) {
      return apply(any, this, [candidates]).then(undefined, (error) => {
        if (error instanceof AggregateError && !error.message) define(error, "message", "All promises were rejected");
        throw error;
      });
    },
  };
  define(Promise, "any", promises.any);
  return { parseInEngine };
}
