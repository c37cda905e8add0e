// Intl.NumberFormat and toLocaleString of numbers, for en-US.
//
// Like ICU, this rounds the shortest decimal that identifies a number and not its binary value, so 1.005 gives "1.01".
// A decimal is {digits, point}: 0.digits × 10^point, with no zero at either end of digits. Zero has no digits.
(host) => {
  const { BigInt, Math, Number, Object, RangeError, String, TypeError } = host.load("intrinsics");
  const { checkLocale, oneOf, between, readOptions, cached, intlClass, joinParts } = host.load("locale");

  const ZERO = { digits: "", point: 0 };
  const DECIMAL = /^[+-]?(\d*)\.?(\d*)(?:e([+-]?\d+))?$/i;
  const COMPACT = { short: ["", "K", "M", "B", "T"], long: ["", "thousand", "million", "billion", "trillion"] };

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

  const groupings = oneOf("always", "auto", "min2");
  const READERS = {
    style: oneOf("decimal", "percent", "currency"),
    currency(value) {
      if (/^[a-z]{3}$/i.test(value)) return String(value).toUpperCase();
      throw new RangeError(`Invalid currency code: ${value}. Use three letters, such as "USD".`);
    },
    currencyDisplay: oneOf("symbol", "narrowSymbol", "code"),
    currencySign: oneOf("standard", "accounting"),
    minimumIntegerDigits: between(1, 21),
    minimumFractionDigits: between(0, 100),
    maximumFractionDigits: between(0, 100),
    minimumSignificantDigits: between(1, 21),
    maximumSignificantDigits: between(1, 21),
    useGrouping: (value, name) => (value === true ? "always" : value ? groupings(value, name) : false),
    notation: oneOf("standard", "compact", "scientific", "engineering"),
    compactDisplay: oneOf("short", "long"),
    signDisplay: oneOf("auto", "always", "exceptZero", "negative", "never"),
    roundingMode: oneOf(...Object.keys(ROUNDINGS)),
    roundingIncrement: (value, name) => Number(oneOf("1")(value, name)),
    roundingPriority: oneOf("auto"),
    trailingZeroDisplay: oneOf("auto", "stripIfInteger"),
    numberingSystem: oneOf("latn"),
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

  function resolveDigits(options, style, notation) {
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
    const usual = style === "currency" ? host.load("currencies").decimals(options.currency) : 0;
    least ??= Math.min(usual, most ?? usual);
    most ??= Math.max(least, style === "decimal" ? 3 : usual);
    between(least, 100)(most, "maximumFractionDigits");
    return { minimumFractionDigits: least, maximumFractionDigits: most };
  }

  function resolve(locales, given) {
    const locale = checkLocale(locales);
    const options = readOptions("Intl.NumberFormat", given, READERS);
    const { style = "decimal", notation = "standard", currency } = options;
    const { currencyDisplay = "symbol", currencySign = "standard", compactDisplay = "short" } = options;
    if (style === "currency" && !currency) throw new TypeError("Currency code is required with currency style.");
    const digits = resolveDigits(options, style, notation);
    const hasBothLimits = "maximumFractionDigits" in digits && "maximumSignificantDigits" in digits;
    return {
      locale,
      numberingSystem: "latn",
      style,
      ...(style === "currency" && { currency, currencyDisplay, currencySign }),
      minimumIntegerDigits: options.minimumIntegerDigits ?? 1,
      ...digits,
      useGrouping: options.useGrouping ?? (notation === "compact" ? "min2" : "auto"),
      notation,
      ...(notation === "compact" && { compactDisplay }),
      signDisplay: options.signDisplay ?? "auto",
      roundingMode: options.roundingMode ?? "halfExpand",
      roundingIncrement: 1,
      trailingZeroDisplay: options.trailingZeroDisplay ?? "auto",
      roundingPriority: hasBothLimits ? "morePrecision" : "auto",
    };
  }

  function round(number, negative, options) {
    const byFraction = number.point + (options.maximumFractionDigits ?? -Infinity);
    const count = Math.max(byFraction, options.maximumSignificantDigits ?? -Infinity);
    return keepDigits(number, count, options.roundingMode, negative);
  }

  function exponentOf({ digits, point }, notation) {
    if (!digits || notation === "standard") return 0;
    if (notation === "scientific") return point - 1;
    const thousands = Math.floor((point - 1) / 3) * 3;
    return notation === "engineering" ? thousands : Math.min(Math.max(thousands, 0), 12);
  }

  const part = (type, value) => ({ type, value });

  function digitParts({ digits, point }, options) {
    const integer = (point > 0 ? digits.slice(0, point).padEnd(point, "0") : "").padStart(
      options.minimumIntegerDigits,
      "0",
    );
    let fraction = point < 0 ? "0".repeat(-point) + digits : digits.slice(point);
    if (fraction || options.trailingZeroDisplay === "auto") {
      const least = options.minimumFractionDigits ?? options.minimumSignificantDigits - (digits ? point : 1);
      fraction = fraction.padEnd(least, "0");
    }
    const isGrouped = options.useGrouping && integer.length > (options.useGrouping === "min2" ? 4 : 3);
    let end = isGrouped ? integer.length % 3 || 3 : integer.length;
    const parts = [part("integer", integer.slice(0, end))];
    for (; end < integer.length; end += 3) parts.push(part("group", ","), part("integer", integer.slice(end, end + 3)));
    if (fraction) parts.push(part("decimal", "."), part("fraction", fraction));
    return parts;
  }

  function finiteParts(exact, negative, options) {
    const { notation, compactDisplay } = options;
    let exponent = exponentOf(exact, notation);
    let number = round(shift(exact, -exponent), negative, options);
    // Rounding can carry into the next magnitude: 999,999 is 1M and not 1000K.
    const carried = exponentOf(shift(number, exponent), notation);
    if (number.digits && carried !== exponent) {
      exponent = carried;
      number = round(shift(exact, -exponent), negative, options);
    }
    const parts = digitParts(number, options);
    if (notation === "compact" && exponent) {
      const display = options.style === "currency" ? "short" : compactDisplay;
      if (display === "long") parts.push(part("literal", " "));
      parts.push(part("compact", COMPACT[display][exponent / 3]));
    } else if (notation === "scientific" || notation === "engineering") {
      parts.push(part("exponentSeparator", "E"));
      if (exponent < 0) parts.push(part("exponentMinusSign", "-"));
      parts.push(part("exponentInteger", String(Math.abs(exponent))));
    }
    return { parts, isZero: !number.digits };
  }

  function signOf(negative, isZero, display) {
    if (display === "never" || (isZero && (display === "exceptZero" || display === "negative"))) return "";
    if (negative) return "-";
    return display === "always" || display === "exceptZero" ? "+" : "";
  }

  function toParts(value, options) {
    const number = Number(value);
    const negative = number < 0 || Object.is(number, -0);
    const { style } = options;
    let parts = [number === number ? part("infinity", "∞") : part("nan", "NaN")];
    let isZero = number !== number;
    if (Number.isFinite(number) || typeof value === "bigint") {
      // BigInts and numeric strings keep the digits that a double would lose.
      const isText = typeof value === "bigint" || (typeof value === "string" && number !== 0);
      const exact = (isText && parseDecimal(String(value).trim())) || parseDecimal(String(number));
      ({ parts, isZero } = finiteParts(style === "percent" ? shift(exact, 2) : exact, negative, options));
    }
    if (style === "percent") parts.push(part(options.notation === "compact" ? "unit" : "percentSign", "%"));
    if (style === "currency") {
      const symbol = host.load("currencies").symbol(options.currency, options.currencyDisplay);
      if (parts[0].type === "integer" && !/\p{S}$/u.test(symbol)) parts.unshift(part("literal", "\u00a0"));
      parts.unshift(part("currency", symbol));
    }
    const sign = signOf(negative, isZero, options.signDisplay);
    if (sign === "-" && options.currencySign === "accounting")
      return [part("literal", "("), ...parts, part("literal", ")")];
    if (sign) parts.unshift(part(sign === "-" ? "minusSign" : "plusSign", sign));
    return parts;
  }

  function create(locales, options) {
    const resolved = resolve(locales, options);
    if (resolved.notation === "compact" && resolved.currencySign === "accounting") {
      throw new RangeError('currencySign: "accounting" is not supported with notation: "compact".');
    }
    return {
      resolved,
      format: (value) => joinParts(toParts(value, resolved)),
      formatToParts: (value) => toParts(value, resolved),
    };
  }

  const formatFor = cached(create);

  return {
    NumberFormat: intlClass(
      "NumberFormat",
      formatFor,
      ["format", "formatToParts"],
      ["formatRange", "formatRangeToParts"],
    ),
    toLocaleString(locales, options) {
      const { valueOf } = (typeof this === "bigint" || this instanceof BigInt ? BigInt : Number).prototype;
      return formatFor(locales, options).format(valueOf.call(this));
    },
  };
}
