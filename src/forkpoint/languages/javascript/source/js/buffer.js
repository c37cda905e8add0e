// The part of Node's Buffer that converts between text and bytes. For binary fields there is DataView.
(host) => {
  const { Array, ArrayBuffer, Math, TypeError, Uint16Array, Uint8Array } = host.load("intrinsics");
  const { encodeUtf8, decodeUtf8, decodeUtf16, decodeLatin1 } = host.load("bytes");

  const codeUnits = (Type, text) => Type.from({ length: text.length }, (_, index) => text.charCodeAt(index));

  /** As forgiving as Node: either alphabet, and other characters are skipped. */
  function fromBase64(text) {
    const digits = text
      .split("=", 1)[0]
      .replaceAll("-", "+")
      .replaceAll("_", "/")
      .replace(/[^A-Za-z\d+/]/g, "");
    return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
  }

  function fromHex(text) {
    const end = text.search(/[^\da-f]|$/i);
    return Uint8Array.fromHex(text.slice(0, end - (end % 2)));
  }

  const utf8 = { toBytes: encodeUtf8, toText: decodeUtf8 };
  const latin1 = { toBytes: (text) => codeUnits(Uint8Array, text), toText: decodeLatin1 };
  const utf16 = { toBytes: (text) => new Uint8Array(codeUnits(Uint16Array, text).buffer), toText: decodeUtf16 };
  const ENCODINGS = {
    __proto__: null,
    utf8,
    "utf-8": utf8,
    base64: { toBytes: fromBase64, toText: (bytes) => bytes.toBase64() },
    base64url: { toBytes: fromBase64, toText: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
    hex: { toBytes: fromHex, toText: (bytes) => bytes.toHex() },
    latin1,
    binary: latin1,
    ascii: { ...latin1, toText: (bytes) => decodeLatin1(bytes.map((byte) => byte & 127)) },
    utf16le: utf16,
    "utf-16le": utf16,
    ucs2: utf16,
    "ucs-2": utf16,
  };

  function encodingNamed(name) {
    const encoding = ENCODINGS[`${name || "utf8"}`.toLowerCase()];
    if (!encoding) throw new TypeError(`Unknown encoding: ${name}`);
    return encoding;
  }

  /** Uint8Array's own search would silently find no text. */
  function search(buffer, method, value, offset, encoding) {
    if (typeof offset === "string") [offset, encoding] = [undefined, offset];
    const wanted = typeof value === "number" ? Uint8Array.of(value) : Buffer.from(value, encoding);
    return decodeLatin1(buffer)[method](decodeLatin1(wanted), offset < 0 ? buffer.length + offset : offset);
  }

  class Buffer extends Uint8Array {
    constructor(source, ...rest) {
      if (typeof source === "string") super(encodingNamed(rest[0]).toBytes(source));
      else super(source, ...rest);
    }

    static from(source, ...rest) {
      if (typeof source === "string" || source instanceof ArrayBuffer) return new Buffer(source, ...rest);
      if (source?.type === "Buffer" && Array.isArray(source.data)) return new Buffer(source.data);
      if (typeof source === "object" && source?.length !== undefined) return new Buffer(source);
      throw new TypeError("Buffer.from takes a string, an array of bytes, a Uint8Array or an ArrayBuffer.");
    }

    static alloc(size, fill = 0, encoding = undefined) {
      if (typeof size !== "number") throw new TypeError("The size of a Buffer must be a number.");
      return new Buffer(size).fill(fill, 0, size, encoding);
    }

    static concat(list, length = list.reduce((sum, bytes) => sum + bytes.length, 0)) {
      const joined = new Buffer(length);
      let offset = 0;
      for (const bytes of list) {
        const fitting = bytes.subarray(0, length - offset);
        joined.set(fitting, offset);
        offset += fitting.length;
      }
      return joined;
    }

    static byteLength(source, encoding) {
      return (typeof source === "string" || !source?.byteLength ? Buffer.from(source, encoding) : source).byteLength;
    }

    static isBuffer(value) {
      return value instanceof Buffer;
    }

    toString(encoding, start = 0, end = this.length) {
      return encodingNamed(encoding).toText(this.subarray(Math.max(start, 0), Math.max(end, 0)));
    }

    toJSON() {
      return { type: "Buffer", data: [...this] };
    }

    equals(other) {
      return this.length === other.length && this.every((byte, index) => byte === other[index]);
    }

    slice(start, end) {
      return this.subarray(start, end);
    }

    fill(value, start, end, encoding) {
      if (typeof start === "string") [start, encoding] = [undefined, start];
      if (typeof end === "string") [end, encoding] = [undefined, end];
      if (typeof value !== "string" && !(value instanceof Uint8Array)) return super.fill(value, start, end);
      const pattern = Buffer.from(value, encoding);
      const range = this.subarray(start, end);
      for (let index = 0; index < range.length; index++) range[index] = pattern[index % pattern.length];
      return this;
    }

    indexOf(value, offset, encoding) {
      return search(this, "indexOf", value, offset, encoding);
    }

    lastIndexOf(value, offset, encoding) {
      return search(this, "lastIndexOf", value, offset, encoding);
    }

    includes(value, offset, encoding) {
      return this.indexOf(value, offset, encoding) >= 0;
    }
  }

  return { Buffer };
}
