// The URLSearchParams class.
(host) => {
  const { Array, Boolean, Object, Symbol, TypeError } = host.load("intrinsics");
  const { encode, decode, FORM } = host.load("url-percent");

  const text = (value) => `${value}`.toWellFormed();
  const encodeField = (field) => encode(field, FORM).replaceAll(" ", "+");
  const serialize = (pairs) => pairs.map(([name, value]) => `${encodeField(name)}=${encodeField(value)}`).join("&");

  function parseQuery(query) {
    return query
      .replaceAll("+", " ")
      .split("&")
      .filter(Boolean)
      .map((field) => {
        const at = field.indexOf("=");
        return at < 0 ? [decode(field), ""] : [decode(field.slice(0, at)), decode(field.slice(at + 1))];
      });
  }

  function toPair(entry) {
    const pair = typeof entry === "object" && entry?.[Symbol.iterator] ? [...entry] : [];
    if (pair.length !== 2) throw new TypeError("Each query pair must be an iterable [name, value] tuple");
    return pair.map(text);
  }

  function matcher(name, value) {
    name = text(name);
    if (value !== undefined) value = text(value);
    return (pair) => pair[0] === name && (value === undefined || pair[1] === value);
  }

  function needs(count, values) {
    if (values.length < count)
      throw new TypeError(`The "name"${count > 1 ? ' and "value" arguments' : " argument"} must be specified`);
  }

  let link;

  class URLSearchParams {
    #pairs;
    #onChange = null;

    constructor(source = undefined) {
      if (source === undefined || source === null) this.#pairs = [];
      else if (Object(source) !== source) this.#pairs = parseQuery(text(source).replace(/^\?/, ""));
      else this.#pairs = Array.from(source[Symbol.iterator] ? source : Object.entries(source), toPair);
    }

    static {
      /** The parameters of a URL, which tell it of each change, and the way for the URL to replace them. */
      link = (query, onChange) => {
        const parameters = new URLSearchParams();
        const reset = (newQuery) => void (parameters.#pairs = parseQuery(newQuery ?? ""));
        reset(query);
        parameters.#onChange = onChange;
        return { parameters, reset };
      };

      host.load("describe").showAs(this.prototype, (parameters) => {
        const groups = Object.entries(Object.groupBy(parameters.#pairs, ([name]) => name));
        const values = (pairs) => (pairs.length === 1 ? pairs[0][1] : pairs.map((pair) => pair[1]));
        return Object.fromEntries(groups.map(([name, pairs]) => [name, values(pairs)]));
      });
    }

    #changed() {
      this.#onChange?.(serialize(this.#pairs));
    }

    get size() {
      return this.#pairs.length;
    }

    append(name, value) {
      needs(2, arguments);
      this.#pairs.push([text(name), text(value)]);
      this.#changed();
    }

    delete(name, value = undefined) {
      needs(1, arguments);
      const matches = matcher(name, value);
      this.#pairs = this.#pairs.filter((pair) => !matches(pair));
      this.#changed();
    }

    get(name) {
      needs(1, arguments);
      return this.#pairs.find(matcher(name))?.[1] ?? null;
    }

    getAll(name) {
      needs(1, arguments);
      return this.#pairs.filter(matcher(name)).map((pair) => pair[1]);
    }

    has(name, value = undefined) {
      needs(1, arguments);
      return this.#pairs.some(matcher(name, value));
    }

    set(name, value) {
      needs(2, arguments);
      const matches = matcher(name);
      const first = this.#pairs.findIndex(matches);
      this.#pairs = this.#pairs.filter((pair) => !matches(pair));
      this.#pairs.splice(first < 0 ? this.#pairs.length : first, 0, [text(name), text(value)]);
      this.#changed();
    }

    sort() {
      this.#pairs.sort(([left], [right]) => (left < right ? -1 : left > right ? 1 : 0));
      this.#changed();
    }

    forEach(callback, receiver = undefined) {
      for (const [name, value] of this.entries()) callback.call(receiver, value, name, this);
    }

    *entries() {
      for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
    }

    *keys() {
      for (const [name] of this.entries()) yield name;
    }

    *values() {
      for (const [, value] of this.entries()) yield value;
    }

    toString() {
      return serialize(this.#pairs);
    }
  }

  Object.defineProperties(URLSearchParams.prototype, {
    [Symbol.iterator]: { value: URLSearchParams.prototype.entries, writable: true, configurable: true },
    [Symbol.toStringTag]: { value: "URLSearchParams", configurable: true },
  });

  return { URLSearchParams, link };
}
