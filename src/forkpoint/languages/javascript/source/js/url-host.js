// The host of a URL, as the WHATWG URL standard parses and writes it. Every parser gives null for a bad host.
(host) => {
  const { Array, Math, Number, Set, String, parseInt } = host.load("intrinsics");

  const FORBIDDEN_IN_HOST = /[\0\t\n\r #/:<>?@[\\\]^|]/;
  const FORBIDDEN_IN_DOMAIN = /[\0- #%/:<>?@[\\\]^|\x7f]/;
  const LONGEST_LABEL = 1024; // Punycode takes quadratic time, and DNS stops at 63.

  function ipv4Number(text) {
    if (/^0x[\da-f]*$/i.test(text)) return parseInt(text.slice(2) || "0", 16);
    if (/^0[0-7]*$/.test(text)) return parseInt(text, 8);
    return /^[1-9]\d*$/.test(text) ? Number(text) : NaN;
  }

  function parseIpv4(labels) {
    const numbers = labels.map(ipv4Number);
    let address = numbers.pop();
    if (numbers.length > 3 || !numbers.every((number) => number < 256)) return null;
    if (!(address < 256 ** (4 - numbers.length))) return null;
    numbers.forEach((number, index) => (address += number * 256 ** (3 - index)));
    return [24, 16, 8, 0].map((bits) => (address >>> bits) & 255).join(".");
  }

  function parseIpv6(text) {
    const lastColon = text.lastIndexOf(":") + 1;
    if (text.includes(".")) {
      const bytes = text.slice(lastColon).split(".");
      if (bytes.length !== 4 || !bytes.every((byte) => /^(?:0|[1-9]\d*)$/.test(byte) && byte < 256)) return null;
      const pair = (index) => (bytes[index] * 256 + Number(bytes[index + 1])).toString(16);
      text = `${text.slice(0, lastColon)}${pair(0)}:${pair(2)}`;
    }
    const halves = text.split("::").map((half) => (half ? half.split(":") : []));
    const missing = 8 - halves.flat().length;
    if (halves.length > 2 || (halves.length === 2 ? missing < 1 : missing !== 0)) return null;
    const pieces = [...halves[0], ...Array(missing).fill("0"), ...(halves[1] ?? [])];
    if (!pieces.every((piece) => /^[\da-f]{1,4}$/i.test(piece))) return null;
    const full = pieces.map((piece) => parseInt(piece, 16).toString(16)).join(":");
    const [longest] = [...full.matchAll(/(?:^|:)0(?::0)+(?::|$)/g)].sort(
      (a, b) => b[0].split("0").length - a[0].split("0").length,
    );
    return `[${longest ? `${full.slice(0, longest.index)}::${full.slice(longest.index + longest[0].length)}` : full}]`;
  }

  // Punycode, RFC 3492.
  const DIGITS = "abcdefghijklmnopqrstuvwxyz0123456789";
  const threshold = (position, bias) => Math.min(Math.max(position - bias, 1), 26);

  function adapt(delta, count, isFirst) {
    delta = Math.floor(delta / (isFirst ? 700 : 2));
    delta += Math.floor(delta / count);
    let position = 0;
    for (; delta > 455; position += 36) delta = Math.floor(delta / 35);
    return position + Math.floor((36 * delta) / (delta + 38));
  }

  function toPunycode(label) {
    const points = Array.from(label, (character) => character.codePointAt(0));
    const basic = label.replace(/[^\0-\x7f]/g, "");
    let output = basic && `${basic}-`;
    let [handled, next, delta, bias] = [basic.length, 128, 0, 72];
    for (const current of [...new Set(points)].filter((point) => point > 127).sort((a, b) => a - b)) {
      delta += (current - next) * (handled + 1);
      for (const point of points) {
        if (point < current) delta++;
        if (point !== current) continue;
        let rest = delta;
        for (let position = 36, least; rest >= (least = threshold(position, bias)); position += 36) {
          output += DIGITS[least + ((rest - least) % (36 - least))];
          rest = Math.floor((rest - least) / (36 - least));
        }
        output += DIGITS[rest];
        bias = adapt(delta, handled + 1, handled === basic.length);
        delta = 0;
        handled++;
      }
      delta++;
      next = current + 1;
    }
    return output;
  }

  function fromPunycode(text) {
    const split = text.lastIndexOf("-");
    const output = [...text.slice(0, Math.max(split, 0))];
    let [at, point, index, bias] = [split + 1, 128, 0, 72];
    while (at < text.length) {
      const before = index;
      for (let position = 36, weight = 1; ; position += 36) {
        const digit = at < text.length ? DIGITS.indexOf(text[at++]) : -1;
        index += digit * weight;
        if (digit < 0 || index > 2 ** 31) return null;
        if (digit < threshold(position, bias)) break;
        weight *= 36 - threshold(position, bias);
      }
      bias = adapt(index - before, output.length + 1, before === 0);
      point += Math.floor(index / (output.length + 1));
      index %= output.length + 1;
      if (point > 0x10ffff) return null;
      output.splice(index++, 0, String.fromCodePoint(point));
    }
    return output.join("");
  }

  /** The mapping of UTS 46, from the engine's Unicode tables. Letters fold one by one, so a final Σ becomes σ. */
  const fold = (text) =>
    text
      .replace(/[\xad\u034f\u200b\u2060\u2064\ufe00-\ufe0f\ufeff]/g, "")
      .normalize("NFKC")
      .replace(/[^]/gu, (character) => (character === "。" ? "." : character.toLowerCase()))
      .normalize("NFC");

  const isValidLabel = (label) => !/^\p{M}|[\p{C}\p{Z}\ufffd]/u.test(label);

  function labelToAscii(label) {
    const isAscii = !/[^\0-\x7f]/.test(label);
    if (isAscii && !label.startsWith("xn--")) return label;
    if (label.length > LONGEST_LABEL) return null;
    if (!label.startsWith("xn--")) return isValidLabel(label) ? `xn--${toPunycode(label)}` : null;
    const decoded = isAscii && fromPunycode(label.slice(4));
    return decoded && isValidLabel(decoded) && fold(decoded) === decoded ? label : null;
  }

  function parseHost(text, isSpecial) {
    const { encode, decode, CONTROLS } = host.load("url-percent");
    if (text[0] === "[") return text.endsWith("]") ? parseIpv6(text.slice(1, -1)) : null;
    if (!isSpecial) return FORBIDDEN_IN_HOST.test(text) ? null : encode(text, CONTROLS);
    const decoded = decode(text);
    const labels = (/[^\0-\x7f]/.test(decoded) ? fold(decoded) : decoded.toLowerCase()).split(".").map(labelToAscii);
    const domain = labels.join(".");
    if (!domain || labels.includes(null) || FORBIDDEN_IN_DOMAIN.test(domain)) return null;
    if (labels.at(-1) === "") labels.pop();
    return /^(?:\d+|0x[\da-f]*)$/.test(labels.at(-1)) ? parseIpv4(labels) : domain;
  }

  return { parseHost };
}
