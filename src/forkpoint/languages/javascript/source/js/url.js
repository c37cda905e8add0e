// The URL class. As the standard says, a setter other than `href` ignores a value that is not valid.
(host) => {
  const { Boolean, Object, Symbol, TypeError } = host.load("intrinsics");
  const { encode, FRAGMENT, USERINFO } = host.load("url-percent");
  const parser = host.load("url-parser");
  const { parse, serialize, isSpecial, withoutBreaks, setHost, setPort } = parser;

  const FIELDS = "href origin protocol username password host hostname port pathname search searchParams hash".split(
    " ",
  );

  const isOpaque = (url) => typeof url.path === "string";
  const takesCredentials = (url) => Boolean(url.host) && url.scheme !== "file";
  const hasCredentialsOrPort = (url) => Boolean(url.username || url.password) || url.port !== null;

  function parseArguments(input, base) {
    if (base === undefined) return parse(`${input}`, null);
    const baseRecord = parse(`${base}`, null);
    return baseRecord && parse(`${input}`, baseRecord);
  }

  function refuse(input, base) {
    const details = { code: "ERR_INVALID_URL", input: `${input}`, ...(base !== undefined && { base: `${base}` }) };
    throw Object.assign(new TypeError("Invalid URL"), details);
  }

  function origin(url) {
    if (url.scheme === "blob") {
      const inner = parse(parser.pathText(url), null);
      return inner?.scheme === "http" || inner?.scheme === "https" ? origin(inner) : "null";
    }
    return isSpecial(url) && url.scheme !== "file" ? `${url.scheme}://${parser.hostText(url)}` : "null";
  }

  function setPortPrefix(url, text) {
    const digits = /^\d+/.exec(text);
    if (digits) setPort(url, digits[0]);
  }

  function changeHost(url, value, takesPort) {
    if (isOpaque(url)) return;
    const [text] = withoutBreaks(`${value}`).split(isSpecial(url) ? /[/?#\\]/ : /[/?#]/, 1);
    const [name, port] = url.scheme === "file" ? [text, null] : parser.splitPort(text);
    if (port !== null && !takesPort) return;
    if (!name && (port !== null || hasCredentialsOrPort(url))) return;
    if (setHost(url, name) && port !== null) setPortPrefix(url, port);
  }

  /** Spaces at the very end of a URL would be lost when it is parsed again. */
  function trimOpaquePath(url) {
    if (isOpaque(url) && url.query === null && url.fragment === null) url.path = url.path.trimEnd();
  }

  class URL {
    #url;
    #linked = null;

    constructor(input, base = undefined) {
      this.#url = parseArguments(input, base) ?? refuse(input, base);
    }

    static canParse(input, base = undefined) {
      return parseArguments(input, base) !== null;
    }

    static parse(input, base = undefined) {
      return URL.canParse(input, base) ? new URL(input, base) : null;
    }

    get href() {
      return serialize(this.#url);
    }
    set href(value) {
      this.#url = parseArguments(value) ?? refuse(value);
      this.#linked?.reset(this.#url.query);
    }

    get origin() {
      return origin(this.#url);
    }

    get protocol() {
      return `${this.#url.scheme}:`;
    }
    set protocol(value) {
      const url = this.#url;
      const scheme = /^([a-z][a-z\d+.-]*):/i.exec(withoutBreaks(`${value}:`))?.[1].toLowerCase();
      if (!scheme || isSpecial({ scheme }) !== isSpecial(url)) return;
      if ((scheme === "file" && hasCredentialsOrPort(url)) || (url.scheme === "file" && !url.host)) return;
      url.scheme = scheme;
      if (url.port === parser.DEFAULT_PORTS[scheme]) url.port = null;
    }

    get username() {
      return this.#url.username;
    }
    set username(value) {
      if (takesCredentials(this.#url)) this.#url.username = encode(`${value}`, USERINFO);
    }

    get password() {
      return this.#url.password;
    }
    set password(value) {
      if (takesCredentials(this.#url)) this.#url.password = encode(`${value}`, USERINFO);
    }

    get host() {
      return parser.hostText(this.#url);
    }
    set host(value) {
      changeHost(this.#url, value, true);
    }

    get hostname() {
      return this.#url.host ?? "";
    }
    set hostname(value) {
      changeHost(this.#url, value, false);
    }

    get port() {
      return `${this.#url.port ?? ""}`;
    }
    set port(value) {
      if (!takesCredentials(this.#url)) return;
      if (`${value}` === "") this.#url.port = null;
      else setPortPrefix(this.#url, withoutBreaks(`${value}`));
    }

    get pathname() {
      return parser.pathText(this.#url);
    }
    set pathname(value) {
      const url = this.#url;
      if (isOpaque(url)) return;
      const text = withoutBreaks(isSpecial(url) ? `${value}`.replaceAll("\\", "/") : `${value}`);
      url.path = [];
      if (text || isSpecial(url) || url.host === null) parser.appendPath(url, text.replace(/^\//, ""));
    }

    get search() {
      return this.#url.query ? `?${this.#url.query}` : "";
    }
    set search(value) {
      const url = this.#url;
      url.query = `${value}` ? parser.encodeQuery(url, withoutBreaks(`${value}`.replace(/^\?/, ""))) : null;
      trimOpaquePath(url);
      this.#linked?.reset(url.query);
    }

    get searchParams() {
      this.#linked ??= host.load("url-search-params").link(this.#url.query, (query) => {
        this.#url.query = query || null;
        trimOpaquePath(this.#url);
      });
      return this.#linked.parameters;
    }

    get hash() {
      return this.#url.fragment ? `#${this.#url.fragment}` : "";
    }
    set hash(value) {
      this.#url.fragment = `${value}` ? encode(withoutBreaks(`${value}`.replace(/^#/, "")), FRAGMENT) : null;
      trimOpaquePath(this.#url);
    }

    toString() {
      return this.href;
    }

    toJSON() {
      return this.href;
    }
  }

  Object.defineProperty(URL.prototype, Symbol.toStringTag, { value: "URL", configurable: true });

  // The getters are taken now, so that printing runs none that a script puts in their place.
  const getters = FIELDS.map((name) => [name, Object.getOwnPropertyDescriptor(URL.prototype, name).get]);
  host
    .load("describe")
    .showAs(URL.prototype, (url) => Object.fromEntries(getters.map(([name, get]) => [name, get.call(url)])));

  return { URL };
}
