// Between text and bytes. The engine's URI and base64 functions do the loops, which is far quicker than a script.
(host) => {
  const {
    RegExp,
    String,
    URIError,
    Uint16Array,
    Uint8Array,
    atob,
    btoa,
    decodeURIComponent,
    encodeURIComponent,
    escape,
    unescape,
  } = host.load("intrinsics");

  // Over text that has one character for each byte. PARTIAL is the start of a sequence that lacks its end.
  const TAIL = "[\\x80-\\xbf]";
  const START_OF_THREE = `(?:\\xe0[\\xa0-\\xbf]|\\xed[\\x80-\\x9f]|[\\xe1-\\xec\\xee\\xef]${TAIL})`;
  const START_OF_FOUR = `(?:\\xf0[\\x90-\\xbf]|\\xf4[\\x80-\\x8f]|[\\xf1-\\xf3]${TAIL})`;
  const WHOLE = `[\\xc2-\\xdf]${TAIL}|${START_OF_THREE}${TAIL}|${START_OF_FOUR}${TAIL}{2}`;
  const PARTIAL = `${START_OF_THREE}|${START_OF_FOUR}${TAIL}?`;
  const SEQUENCE = new RegExp(`(${WHOLE})|${PARTIAL}|[\\x80-\\xff]`, "g");
  const UNFINISHED = new RegExp(`(?:${PARTIAL}|[\\xc2-\\xf4])$`);

  const decodeLatin1 = (bytes) => atob(bytes.toBase64());
  const encodeLatin1 = (text) => Uint8Array.fromBase64(btoa(text));

  /** Each bad sequence becomes U+FFFD, or with `fatal` the result is null. */
  function decodeUtf8(bytes, fatal = false) {
    const binary = decodeLatin1(bytes);
    try {
      return decodeURIComponent(escape(binary));
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
      return fatal ? null : decodeURIComponent(escape(binary.replace(SEQUENCE, (_, whole) => whole ?? "\xef\xbf\xbd")));
    }
  }

  /** Lone surrogates are kept and an odd last byte is dropped. */
  function decodeUtf16(bytes) {
    const units = new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1);
    let text = "";
    for (let start = 0; start < units.length; start += 4096) {
      text += String.fromCharCode.apply(null, units.subarray(start, start + 4096));
    }
    return text;
  }

  return {
    decodeLatin1,
    decodeUtf8,
    decodeUtf16,
    encodeUtf8: (text) => encodeLatin1(unescape(encodeURIComponent(text.toWellFormed()))),
    /** How many bytes at the end begin a UTF-8 sequence that later bytes could finish. */
    unfinishedUtf8: (bytes) => UNFINISHED.exec(decodeLatin1(bytes.subarray(-3)))?.[0].length ?? 0,
  };
}
