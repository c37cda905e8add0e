// Parses and writes URL records, following the WHATWG URL standard.
//
// A record is {scheme, username, password, host, port, path, query, fragment}. A part that is absent is null. `path` is
// a list of segments, or a string where it is opaque, as in "mailto:a@example.com".
(host) => {
  const { Number, Object } = host.load("intrinsics");
  const { encode, CONTROLS, FRAGMENT, QUERY, SPECIAL_QUERY, PATH, USERINFO } = host.load("url-percent");
  const { parseHost } = host.load("url-host");

  const DEFAULT_PORTS = { __proto__: null, ftp: 21, file: null, http: 80, https: 443, ws: 80, wss: 443 };
  const DRIVE = /^[a-z][:|]$/i;
  const NORMAL_DRIVE = /^[a-z]:$/i;
  const STARTS_WITH_DRIVE = /^[a-z][:|](?:\/|$)/i;

  const isSpecial = (url) => url.scheme in DEFAULT_PORTS;
  const withoutBreaks = (text) => text.replace(/[\t\n\r]/g, "");
  const encodeQuery = (url, text) => encode(text, isSpecial(url) ? SPECIAL_QUERY : QUERY);

  /** The text before the first `mark`, and the text after it or null. */
  function cut(text, mark) {
    const at = text.indexOf(mark);
    return at < 0 ? [text, null] : [text.slice(0, at), text.slice(at + 1)];
  }

  function shortenPath(url) {
    if (url.scheme !== "file" || url.path.length !== 1 || !NORMAL_DRIVE.test(url.path[0])) url.path.pop();
  }

  function appendPath(url, text) {
    const segments = encode(text, PATH).split("/");
    segments.forEach((segment, index) => {
      const dots = segment.length <= 6 && segment.replace(/%2e/gi, ".");
      if (dots === "..") shortenPath(url);
      if (dots === "." || dots === "..") {
        if (index === segments.length - 1) url.path.push("");
      } else {
        url.path.push(url.scheme === "file" && !url.path.length && DRIVE.test(segment) ? `${segment[0]}:` : segment);
      }
    });
    return true;
  }

  /** Splits "host:port", where an IPv6 host has colons of its own. */
  function splitPort(text) {
    const name = /^(?:\[[^\]]*\]?|[^:[]+)*/.exec(text)[0];
    return [name, name.length < text.length ? text.slice(name.length + 1) : null];
  }

  // Each function that fills in a record returns whether its text was valid.
  function setHost(url, text) {
    const name = url.scheme === "file" && !text ? "" : parseHost(text, isSpecial(url));
    if (name !== null) url.host = url.scheme === "file" && name === "localhost" ? "" : name;
    return name !== null;
  }

  function setPort(url, text) {
    if (!/^\d*$/.test(text) || Number(text) > 65535) return false;
    url.port = text === "" || Number(text) === DEFAULT_PORTS[url.scheme] ? null : Number(text);
    return true;
  }

  function parseAuthority(url, text) {
    const [authority, path] = cut(isSpecial(url) ? text.replace(/^\/+/, "") : text.slice(2), "/");
    const at = authority.lastIndexOf("@");
    if (at >= 0) {
      const [username, password] = cut(authority.slice(0, at), ":");
      url.username = encode(username, USERINFO);
      url.password = encode(password ?? "", USERINFO);
    }
    const [name, port] = splitPort(authority.slice(at + 1));
    if (!name && (at >= 0 || port !== null)) return false;
    if (!setHost(url, name) || !setPort(url, port ?? "")) return false;
    return (path === null && !isSpecial(url)) || appendPath(url, path ?? "");
  }

  function inheritPath(url, text, base) {
    url.path = [...base.path];
    if (!text) {
      url.query = base.query;
      return true;
    }
    if (url.scheme === "file" && STARTS_WITH_DRIVE.test(text)) url.path = [];
    shortenPath(url);
    return appendPath(url, text);
  }

  function parseRelative(url, text, base) {
    if (text.startsWith("//")) return parseAuthority(url, text);
    Object.assign(url, { username: base.username, password: base.password, host: base.host, port: base.port });
    return text[0] === "/" ? appendPath(url, text.slice(1)) : inheritPath(url, text, base);
  }

  function parseFile(url, text, base) {
    url.host = "";
    if (text.startsWith("//")) {
      const [name, path] = cut(text.slice(2), "/");
      return DRIVE.test(name) ? appendPath(url, text.slice(2)) : setHost(url, name) && appendPath(url, path ?? "");
    }
    if (base) url.host = base.host;
    if (text[0] !== "/") return base ? inheritPath(url, text, base) : appendPath(url, text);
    if (base && !STARTS_WITH_DRIVE.test(text.slice(1)) && NORMAL_DRIVE.test(base.path[0])) url.path.push(base.path[0]);
    return appendPath(url, text.slice(1));
  }

  function parseAfterScheme(url, text, base) {
    if (isSpecial(url)) {
      const related = base?.scheme === url.scheme ? base : null;
      if (url.scheme === "file") return parseFile(url, text, related);
      return related ? parseRelative(url, text, related) : parseAuthority(url, text);
    }
    if (text.startsWith("//")) return parseAuthority(url, text);
    if (text[0] === "/") return appendPath(url, text.slice(1));
    url.path = encode(text, CONTROLS);
    return true;
  }

  function trim(text) {
    let end = text.length;
    while (end && text[end - 1] <= " ") end--;
    return text.slice(0, end).replace(/^[\0- ]+/, "");
  }

  /** The record for `input`, or null. */
  function parse(input, base) {
    const [beforeFragment, fragment] = cut(withoutBreaks(trim(input)), "#");
    const [beforeQuery, query] = cut(beforeFragment, "?");
    const scheme = /^([a-z][a-z\d+.-]*):/i.exec(beforeQuery)?.[1].toLowerCase();
    if (!scheme && !base) return null;
    const url = {
      scheme: scheme ?? base.scheme,
      username: "",
      password: "",
      host: null,
      port: null,
      path: [],
      query: null,
    };
    let text = scheme ? beforeQuery.slice(scheme.length + 1) : beforeQuery;
    if (isSpecial(url)) text = text.replaceAll("\\", "/");

    if (scheme || isSpecial(url)) {
      if (!parseAfterScheme(url, text, base)) return null;
    } else if (typeof base.path === "string") {
      if (beforeFragment || fragment === null) return null;
      Object.assign(url, base);
    } else if (!parseRelative(url, text, base)) return null;

    if (query !== null) url.query = encodeQuery(url, query);
    url.fragment = fragment === null ? null : encode(fragment, FRAGMENT);
    return url;
  }

  const pathText = ({ path }) => (typeof path === "string" ? path : path.length ? `/${path.join("/")}` : "");
  const hostText = (url) => (url.host ?? "") + (url.port === null ? "" : `:${url.port}`);

  function serialize(url) {
    let text = `${url.scheme}:`;
    if (url.host !== null) {
      const credentials = url.username + (url.password && `:${url.password}`);
      text += `//${credentials && `${credentials}@`}${hostText(url)}`;
    } else if (typeof url.path !== "string" && url.path.length > 1 && url.path[0] === "") {
      text += "/."; // Or the path would read as a host.
    }
    text += pathText(url);
    if (url.query !== null) text += `?${url.query}`;
    return url.fragment === null ? text : `${text}#${url.fragment}`;
  }

  return {
    DEFAULT_PORTS,
    parse,
    serialize,
    pathText,
    hostText,
    isSpecial,
    withoutBreaks,
    encodeQuery,
    appendPath,
    splitPort,
    setHost,
    setPort,
  };
}
