// SHA-1 and SHA-2, as FIPS 180-4 defines them, for crypto.subtle.digest.
(host) => {
  const { ArrayBuffer, BigInt, DOMException, DataView, Int32Array, Math, Number, TypeError, Uint8Array } =
    host.load("intrinsics");

  // A question to the host costs as much fuel as hashing this many bytes here, however long the data is.
  const LONGEST_HASHED_HERE = 600;

  const PRIMES = [];
  for (let n = 2; PRIMES.length < 80; n++) if (PRIMES.every((prime) => n % prime)) PRIMES.push(n);

  /** The first 64 bits after the point of each prime's square or cube root, as two words each. */
  function rootBits(primes, degree) {
    const words = primes.flatMap((prime) => {
      const scaled = BigInt(prime) << (64n * degree);
      const improve = (guess) => ((degree - 1n) * guess + scaled / guess ** (degree - 1n)) / degree;
      let root = BigInt(Math.ceil(prime ** (1 / Number(degree)))) << 64n;
      for (let next; (next = improve(root)) < root;) root = next;
      return [Number((root >> 32n) & 0xffffffffn), Number(root & 0xffffffffn)];
    });
    return new Int32Array(words);
  }

  const highWords = (words) => words.filter((_, index) => index % 2 === 0);
  const ROUNDS_512 = rootBits(PRIMES, 3n);
  const ROUNDS_256 = highWords(ROUNDS_512);
  const STARTS = rootBits(PRIMES.slice(0, 16), 2n);

  // Each of these mixes one block into `state`. The block is the start of `w`.

  function sha1(state, w) {
    let [a, b, c, d, e] = state;
    for (let t = 0; t < 80; t++) {
      if (t >= 16) {
        const x = w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16];
        w[t] = (x << 1) | (x >>> 31);
      }
      let sum = ((a << 5) | (a >>> 27)) + e + w[t];
      if (t < 20) sum += ((b & c) | (~b & d)) + 0x5a827999;
      else if (t >= 40 && t < 60) sum += ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc;
      else sum += (b ^ c ^ d) + (t < 40 ? 0x6ed9eba1 : 0xca62c1d6);
      ((e = d), (d = c), (c = (b << 30) | (b >>> 2)), (b = a), (a = sum | 0));
    }
    [a, b, c, d, e].forEach((word, index) => (state[index] += word));
  }

  function sha256(state, w) {
    let [a, b, c, d, e, f, g, h] = state;
    for (let t = 0; t < 64; t++) {
      if (t >= 16) {
        const x = w[t - 15];
        const y = w[t - 2];
        const small0 = (x >>> 7) ^ (x << 25) ^ (x >>> 18) ^ (x << 14) ^ (x >>> 3);
        const small1 = (y >>> 17) ^ (y << 15) ^ (y >>> 19) ^ (y << 13) ^ (y >>> 10);
        w[t] = w[t - 16] + small0 + w[t - 7] + small1;
      }
      const big0 = (a >>> 2) ^ (a << 30) ^ (a >>> 13) ^ (a << 19) ^ (a >>> 22) ^ (a << 10);
      const big1 = (e >>> 6) ^ (e << 26) ^ (e >>> 11) ^ (e << 21) ^ (e >>> 25) ^ (e << 7);
      const first = h + big1 + ((e & f) ^ (~e & g)) + ROUNDS_256[t] + w[t];
      const second = big0 + ((a & b) ^ (a & c) ^ (b & c));
      ((h = g), (g = f), (f = e), (e = (d + first) | 0), (d = c), (c = b), (b = a), (a = (first + second) | 0));
    }
    [a, b, c, d, e, f, g, h].forEach((word, index) => (state[index] += word));
  }

  // A word of 64 bits is two of 32, the high one first. These give the high half of a result, or with their
  // arguments swapped the low half. Only the plain shifts, by 7 and by 6, differ between the halves.
  const smallSigma0 = (x, y) => (x >>> 1) ^ (y << 31) ^ (x >>> 8) ^ (y << 24) ^ (x >>> 7);
  const smallSigma1 = (x, y) => (x >>> 19) ^ (y << 13) ^ (y >>> 29) ^ (x << 3) ^ (x >>> 6);
  const bigSigma0 = (x, y) => (x >>> 28) ^ (y << 4) ^ (y >>> 2) ^ (x << 30) ^ (y >>> 7) ^ (x << 25);
  const bigSigma1 = (x, y) => (x >>> 14) ^ (y << 18) ^ (x >>> 18) ^ (y << 14) ^ (y >>> 9) ^ (x << 23);

  /** `low` is a sum of unsigned halves, and what it has above 32 bits is carried. */
  function store(words, at, high, low) {
    words[at] = high + ((low / 2 ** 32) | 0);
    words[at + 1] = low;
  }

  function sha512(state, w) {
    // The eight variables are a window that moves down one word with each round: a is at `at`, and h at `at + 14`.
    const v = new Int32Array(176);
    v.set(state, 160);
    for (let t = 0, at = 160; t < 160; t += 2, at -= 2) {
      if (t >= 32) {
        const x = w[t - 30],
          xLow = w[t - 29],
          y = w[t - 4],
          yLow = w[t - 3];
        const sigmas = ((smallSigma0(xLow, x) ^ (x << 25)) >>> 0) + ((smallSigma1(yLow, y) ^ (y << 26)) >>> 0);
        const high = w[t - 32] + w[t - 14] + smallSigma0(x, xLow) + smallSigma1(y, yLow);
        store(w, t, high, (w[t - 31] >>> 0) + (w[t - 13] >>> 0) + sigmas);
      }
      const a = v[at],
        aLow = v[at + 1],
        e = v[at + 8],
        eLow = v[at + 9];
      const high = v[at + 14] + bigSigma1(e, eLow) + ((e & v[at + 10]) ^ (~e & v[at + 12])) + ROUNDS_512[t] + w[t];
      let low = (v[at + 15] >>> 0) + (bigSigma1(eLow, e) >>> 0) + (ROUNDS_512[t + 1] >>> 0) + (w[t + 1] >>> 0);
      low += ((eLow & v[at + 11]) ^ (~eLow & v[at + 13])) >>> 0;
      const majority = (a & v[at + 2]) | (v[at + 4] & (a | v[at + 2]));
      const majorityLow = (aLow & v[at + 3]) | (v[at + 5] & (aLow | v[at + 3]));
      store(v, at + 6, v[at + 6] + high, (v[at + 7] >>> 0) + low);
      store(v, at - 2, high + bigSigma0(a, aLow) + majority, low + (bigSigma0(aLow, a) >>> 0) + (majorityLow >>> 0));
    }
    for (let at = 0; at < 16; at += 2) store(state, at, state[at] + v[at], (state[at + 1] >>> 0) + (v[at + 1] >>> 0));
  }

  // The function, its first state, and how many words are in a block and in the digest.
  const ALGORITHMS = {
    __proto__: null,
    "SHA-1": [sha1, [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0], 16, 5],
    "SHA-256": [sha256, highWords(STARTS.slice(0, 16)), 16, 8],
    "SHA-384": [sha512, STARTS.slice(16), 32, 12],
    "SHA-512": [sha512, STARTS.slice(0, 16), 32, 16],
  };

  /** The data, a one bit, zeros, and the length in bits. That has an eighth of a block. */
  function padded(bytes, blockBytes) {
    const whole = new Uint8Array(Math.ceil((bytes.length + 1 + blockBytes / 8) / blockBytes) * blockBytes);
    whole.set(bytes);
    whole[bytes.length] = 0x80;
    const view = new DataView(whole.buffer);
    view.setBigUint64(whole.length - 8, BigInt(bytes.length * 8));
    return view;
  }

  function digest(algorithm, data) {
    const name = typeof algorithm === "string" ? algorithm : algorithm?.name;
    if (name === undefined) throw new TypeError('The first argument of digest names the algorithm, as "SHA-256" does.');
    if (!(data instanceof ArrayBuffer) && !ArrayBuffer.isView(data)) {
      throw new TypeError("The data to digest must be bytes. For text, pass new TextEncoder().encode(text).");
    }
    const found = ALGORITHMS[`${name}`.toUpperCase()];
    if (!found) {
      const message = `Unrecognized algorithm name: ${name}. Use SHA-1, SHA-256, SHA-384 or SHA-512.`;
      throw new DOMException(message, "NotSupportedError");
    }
    const bytes = new Uint8Array(data.buffer ?? data, data.byteOffset, data.byteLength);
    if (bytes.length > LONGEST_HASHED_HERE) {
      const hex = host.ask(`["digest","${`${name}`.toUpperCase()}","${bytes.toBase64()}"]`);
      return Uint8Array.fromHex(hex.slice(1, -1)).buffer;
    }
    const [mix, start, blockWords, digestWords] = found;
    const message = padded(bytes, blockWords * 4);
    const state = new Int32Array(start);
    const schedule = new Int32Array(160);
    for (let at = 0; at < message.byteLength;) {
      for (let word = 0; word < blockWords; word++, at += 4) schedule[word] = message.getInt32(at);
      mix(state, schedule);
    }
    const result = new DataView(new ArrayBuffer(digestWords * 4));
    for (let word = 0; word < digestWords; word++) result.setInt32(word * 4, state[word]);
    return result.buffer;
  }

  return { digest };
}
