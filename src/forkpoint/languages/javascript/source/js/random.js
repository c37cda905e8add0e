// The random stream (xoshiro128**). The host seeds it for each script, and again at a fork.
() => {
  const { imul } = Math;
  let a = 1, b = 2, c = 3, d = 4;

  function next() {
    const scaled = imul(b, 5);
    const result = imul((scaled << 7) | (scaled >>> 25), 9) >>> 0;
    const shifted = b << 9;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = (d << 11) | (d >>> 21);
    return result;
  }

  Math.random = { random: () => ((next() >>> 5) * 67108864 + (next() >>> 6)) / 9007199254740992 }.random;

  return {
    next,
    seed(words) {
      a = words[0];
      b = words[1];
      c = words[2];
      d = words[3] | 1;
    },
  };
}
