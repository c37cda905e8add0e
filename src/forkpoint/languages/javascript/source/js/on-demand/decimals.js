// Rounding numbers for Intl.
//
// Like ICU, this rounds the shortest decimal that identifies a number and not its binary value, so 1.005 gives "1.01".
// A decimal is {digits, point}: 0.digits × 10^point, with no zero at either end of digits. Zero has no digits.
(host) => {
  const { BigInt, Math, Number, Object, String } = host.load("intrinsics");
  const { oneOf, between } = host.load("locale");

  const ZERO = { digits: "", point: 0 };
  const DECIMAL = /^[+-]?(\d*)\.?(\d*)(?:e([+-]?\d+))?$/i;

  // Whether to round away from zero. `half` is -1, 0 or 1 as the dropped digits are below, at or above one half.
  const ROUNDINGS = {
    ceil: (half, negative) => !negative,
    floor: (half, negative) => negative,
    expand: () => true,
    trunc: () => false,
    halfCeil: (half, negative) => half > 0 || (half === 0 && !negative),
    halfFloor: (half, negative) => half > 0 || (half === 0 && negative),
    halfExpand: (half) => half >= 0,
    halfTrunc: (half) => half > 0,
    halfEven: (half, negative, odd) => half > 0 || (half === 0 && odd),
  };

  const DIGIT_READERS = {
    minimumIntegerDigits: between(1, 21),
    minimumFractionDigits: between(0, 100),
    maximumFractionDigits: between(0, 100),
    minimumSignificantDigits: between(1, 21),
    maximumSignificantDigits: between(1, 21),
    roundingMode: oneOf(...Object.keys(ROUNDINGS)),
    roundingIncrement: (value, name) => Number(oneOf("1")(value, name)),
    roundingPriority: oneOf("auto"),
    trailingZeroDisplay: oneOf("auto", "stripIfInteger"),
  };

  function decimal(digits, point) {
    let start = 0;
    let end = digits.length;
    while (digits[start] === "0") start++;
    while (end > start && digits[end - 1] === "0") end--;
    return start === end ? ZERO : { digits: digits.slice(start, end), point: point - start };
  }

  function parseDecimal(text) {
    const match = DECIMAL.exec(text);
    return match && decimal(match[1] + match[2], match[1].length + Number(match[3] ?? 0));
  }

  /** The size of a finite `value`, which converts to `number`. BigInts and strings keep the digits that it has lost. */
  function decimalOf(value, number) {
    const isText = typeof value === "bigint" || (typeof value === "string" && number !== 0);
    return (isText && parseDecimal(String(value).trim())) || parseDecimal(String(number));
  }

  const shift = (number, places) => (number.digits ? { digits: number.digits, point: number.point + places } : ZERO);

  /** Keeps `count` digits, which may be zero or fewer. */
  function keepDigits(number, count, mode, negative) {
    const { digits, point } = number;
    if (count >= digits.length || !digits) return number;
    const kept = digits.slice(0, Math.max(count, 0));
    const dropped = count < 0 ? "0" : digits.slice(count);
    const half = dropped === "5" ? 0 : dropped > "5" ? 1 : -1;
    if (!ROUNDINGS[mode](half, negative, kept.at(-1) % 2 === 1)) return decimal(kept, point);
    const raised = String(BigInt(kept) + 1n);
    return decimal(raised, point - count + raised.length);
  }

  function resolveDigits(options, notation, usualLeast, usualMost) {
    let { minimumFractionDigits: least, maximumFractionDigits: most } = options;
    if (options.minimumSignificantDigits || options.maximumSignificantDigits) {
      const { minimumSignificantDigits = 1, maximumSignificantDigits = 21 } = options;
      between(minimumSignificantDigits, 21)(maximumSignificantDigits, "maximumSignificantDigits");
      return { minimumSignificantDigits, maximumSignificantDigits };
    }
    if (notation === "compact" && least === undefined && most === undefined) {
      const fraction = { minimumFractionDigits: 0, maximumFractionDigits: 0 };
      return { ...fraction, minimumSignificantDigits: 1, maximumSignificantDigits: 2 };
    }
    least ??= Math.min(usualLeast, most ?? usualLeast);
    most ??= Math.max(least, usualMost);
    between(least, 100)(most, "maximumFractionDigits");
    return { minimumFractionDigits: least, maximumFractionDigits: most };
  }

  function round(number, negative, options) {
    const byFraction = number.point + (options.maximumFractionDigits ?? -Infinity);
    const count = Math.max(byFraction, options.maximumSignificantDigits ?? -Infinity);
    return keepDigits(number, count, options.roundingMode, negative);
  }

  /** The digits to show before the point, and after it. */
  function written({ digits, point }, options) {
    const whole = point > 0 ? digits.slice(0, point).padEnd(point, "0") : "";
    let fraction = point < 0 ? "0".repeat(-point) + digits : digits.slice(point);
    if (fraction || options.trailingZeroDisplay === "auto") {
      const least = options.minimumFractionDigits ?? options.minimumSignificantDigits - (digits ? point : 1);
      fraction = fraction.padEnd(least, "0");
    }
    return [whole.padStart(options.minimumIntegerDigits, "0"), fraction];
  }

  return { DIGIT_READERS, decimalOf, shift, resolveDigits, round, written };
}
