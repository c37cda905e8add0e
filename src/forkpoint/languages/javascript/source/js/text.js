// TextEncoder and TextDecoder.
(host) => {
  const { ArrayBuffer, Boolean, Object, RangeError, SharedArrayBuffer, Symbol, TypeError, Uint8Array } =
    host.load("intrinsics");
  const { encodeUtf8, decodeUtf8, decodeUtf16, decodeLatin1, unfinishedUtf8 } = host.load("bytes");

  // Bytes 0x80 to 0x9f. The Encoding standard reads "latin1" and "ascii" as windows-1252.
  const WINDOWS_1252 = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";

  // `decode` gives null for bad data when it is `fatal`. `unfinished` counts the bytes that must wait for more.
  const ENCODINGS = [
    { name: "utf-8", labels: /^(?:utf-?8|unicode-1-1-utf-8)$/, decode: decodeUtf8, unfinished: unfinishedUtf8 },
    {
      name: "utf-16le",
      labels: /^(?:utf-16(?:le)?|ucs-2|unicode)$/,
      decode(bytes, fatal) {
        const text = decodeUtf16(bytes);
        const isOdd = bytes.length % 2 === 1;
        if (fatal) return text.isWellFormed() && !isOdd ? text : null;
        return text.toWellFormed() + (isOdd && !/[\ud800-\udbff]/.test(text.slice(-1)) ? "\ufffd" : "");
      },
      unfinished(bytes) {
        const odd = bytes.length % 2;
        return odd + ((bytes[bytes.length - odd - 1] & 0xfc) === 0xd8 ? 2 : 0);
      },
    },
    {
      name: "windows-1252",
      labels: /^(?:latin1|l1|iso-?8859-?1|(?:us-)?ascii|windows-1252|cp1252)$/,
      decode: (bytes) => decodeLatin1(bytes).replace(/[\x80-\x9f]/g, (byte) => WINDOWS_1252[byte.charCodeAt(0) - 0x80]),
      unfinished: () => 0,
    },
  ];

  function toBytes(input) {
    if (ArrayBuffer.isView(input)) return new Uint8Array(input.buffer, input.byteOffset, input.byteLength);
    if (input instanceof ArrayBuffer || input instanceof SharedArrayBuffer) return new Uint8Array(input);
    throw new TypeError(
      "TextDecoder decodes a Uint8Array or an ArrayBuffer. For a list of bytes use new Uint8Array(list).",
    );
  }

  class TextEncoder {
    get encoding() {
      return "utf-8";
    }

    encode(text = "") {
      return encodeUtf8(`${text}`);
    }

    encodeInto(text, destination) {
      if (!(destination instanceof Uint8Array)) throw new TypeError("encodeInto writes into a Uint8Array.");
      const fitting = encodeUtf8(`${text}`.slice(0, destination.length + 1)).subarray(0, destination.length);
      const whole = fitting.subarray(0, fitting.length - unfinishedUtf8(fitting));
      destination.set(whole);
      return { read: decodeUtf8(whole).length, written: whole.length };
    }
  }

  class TextDecoder {
    #encoding;
    #fatal;
    #ignoreBOM;
    #waiting = [];
    #hasStarted = false;

    constructor(label = "utf-8", options = undefined) {
      this.#encoding = ENCODINGS.find(({ labels }) => labels.test(`${label}`.trim().toLowerCase()));
      if (!this.#encoding)
        throw new RangeError(`The "${label}" encoding is not supported. Use "utf-8", "utf-16le" or "latin1".`);
      this.#fatal = Boolean(options?.fatal);
      this.#ignoreBOM = Boolean(options?.ignoreBOM);
    }

    get encoding() {
      return this.#encoding.name;
    }

    get fatal() {
      return this.#fatal;
    }

    get ignoreBOM() {
      return this.#ignoreBOM;
    }

    decode(input = new Uint8Array(), options = undefined) {
      let bytes = toBytes(input);
      if (this.#waiting.length) {
        const joined = new Uint8Array(this.#waiting.length + bytes.length);
        joined.set(this.#waiting);
        joined.set(bytes, this.#waiting.length);
        bytes = joined;
      }
      const isStream = Boolean(options?.stream);
      const end = bytes.length - (isStream ? this.#encoding.unfinished(bytes) : 0);
      const text = this.#encoding.decode(bytes.subarray(0, end), this.#fatal);
      const dropsBOM = !this.#hasStarted && !this.#ignoreBOM;
      this.#waiting = text === null ? [] : bytes.slice(end);
      this.#hasStarted = isStream && text !== null && (this.#hasStarted || text !== "");
      if (text === null) throw new TypeError(`The encoded data was not valid for encoding ${this.encoding}`);
      return dropsBOM && text[0] === "\ufeff" ? text.slice(1) : text;
    }
  }

  for (const { name, prototype } of [TextEncoder, TextDecoder]) {
    Object.defineProperty(prototype, Symbol.toStringTag, { value: name, configurable: true });
  }
  return { TextEncoder, TextDecoder };
}
