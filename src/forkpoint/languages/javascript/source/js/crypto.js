// Random values from the journaled stream, which replay and so are not for secrets, and digests.
(host) => {
  const { Array, ArrayBuffer, DOMException, Math, Object, Symbol, TypeError, Uint32Array, Uint8Array } =
    host.load("intrinsics");

  const MOST_BYTES = 65536;
  const INTEGER_ARRAY = /^(?:Big)?(?:Int|Uint)\d+(?:Clamped)?Array$/;

  function getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || !INTEGER_ARRAY.test(array[Symbol.toStringTag])) {
      throw new DOMException("The data argument must be an integer-type TypedArray", "TypeMismatchError");
    }
    if (array.byteLength > MOST_BYTES)
      throw new DOMException("The requested length exceeds 65,536 bytes", "QuotaExceededError");
    const words = Uint32Array.from({ length: Math.ceil(array.byteLength / 4) }, () => host.random32());
    new Uint8Array(array.buffer, array.byteOffset).set(new Uint8Array(words.buffer, 0, array.byteLength));
    return array;
  }

  function randomUUID() {
    const bytes = getRandomValues(new Uint8Array(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40; // Version 4.
    bytes[8] = (bytes[8] & 0x3f) | 0x80; // The variant of RFC 9562.
    return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }

  function refuse(object, path, names) {
    for (const name of names.split(" ")) {
      const get = () => {
        throw new TypeError(
          `${path}.${name} is not available: crypto has randomUUID, getRandomValues and subtle.digest, as in ` +
            'await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)). ' +
            "For anything else, call one of the functions of the `tools` object.",
        );
      };
      Object.defineProperty(object, name, { get, configurable: true });
    }
  }

  const subtle = { digest: async (algorithm, data) => host.load("digest").digest(algorithm, data) };
  const crypto = { getRandomValues, randomUUID, subtle };
  refuse(crypto, "crypto", "createHash createHmac randomBytes randomInt");
  refuse(subtle, "crypto.subtle", "encrypt decrypt sign verify deriveBits deriveKey");
  refuse(subtle, "crypto.subtle", "generateKey importKey exportKey wrapKey unwrapKey");
  return { crypto };
}
