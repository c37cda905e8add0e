// Intl.NumberFormat, and toLocaleString of numbers.
//
// A number's digits are put into a CLDR pattern such as "#,##0.00 ¤;(#,##0.00 ¤)", where the part after the semicolon
// is for negative numbers. A unit or a currency's name then goes around the whole.
(host) => {
  const { BigInt, Math, Number, Object, RangeError, String, TypeError } = host.load("intrinsics");
  const { branchesOf, remembered, checkLocale, oneOf, readOptions, cached, intlClass } = host.load("locale");
  const { joinParts, ownParts } = host.load("locale");
  const { DIGIT_READERS, decimalOf, shift, resolveDigits, round, written } = host.load("decimals");

  const groupings = oneOf("always", "auto", "min2");
  const READERS = {
    style: oneOf("decimal", "percent", "currency", "unit"),
    currency(value) {
      if (/^[a-z]{3}$/i.test(value)) return String(value).toUpperCase();
      throw new RangeError(`Invalid currency code: ${value}. Use three letters, such as "USD".`);
    },
    currencyDisplay: oneOf("symbol", "narrowSymbol", "code", "name"),
    currencySign: oneOf("standard", "accounting"),
    unit: (value) => host.load("units").checkUnit(String(value)),
    unitDisplay: oneOf("short", "narrow", "long"),
    ...DIGIT_READERS,
    useGrouping: (value, name) => (value === true ? "always" : value ? groupings(value, name) : false),
    notation: oneOf("standard", "compact", "scientific", "engineering"),
    compactDisplay: oneOf("short", "long"),
    signDisplay: oneOf("auto", "always", "exceptZero", "negative", "never"),
    numberingSystem: oneOf("latn"),
  };

  const basicsOf = remembered((locale) => {
    const paths = ["number_symbols latn", "decimal_formats", "percent_formats", "currency_formats", "plural_form"];
    const [symbols, decimal, percent, currency, plurals, groupedFrom] = branchesOf(locale, ...paths, "grouped_from");
    return { symbols, plurals, groupedFrom, patterns: { decimal: decimal.None, percent: percent.None, ...currency } };
  });

  const compactPatterns = remembered((key) => branchesOf(...key.split(":"))[0]);

  const currencyOf = remembered((key) => {
    const [locale, code] = key.split(":");
    const paths = [`currency_symbols ${code}`, ` currency_fractions ${code}`, "narrow_symbols"];
    const [symbol, fractions, narrow] = branchesOf(locale, ...paths);
    const narrowSymbol = narrow[code] ?? narrow.all.match(`${code}:(\\S+)`)?.[1] ?? symbol ?? code;
    return { code, symbol: symbol ?? code, narrowSymbol, decimals: fractions?.[0] ?? 2 };
  });

  function resolve(locales, given) {
    const locale = checkLocale(locales);
    const options = readOptions("Intl.NumberFormat", given, READERS);
    const { style = "decimal", notation = "standard", currency, unit, unitDisplay = "short" } = options;
    const { currencyDisplay = "symbol", currencySign = "standard", compactDisplay = "short" } = options;
    if (style === "currency" && !currency) throw new TypeError("Currency code is required with currency style.");
    if (style === "unit" && !unit) throw new TypeError("Unit is required with unit style.");
    if (notation === "compact" && currencySign === "accounting") {
      throw new RangeError('currencySign: "accounting" is not supported with notation: "compact".');
    }
    const usual = style === "currency" ? currencyOf(`${locale}:${currency}`).decimals : 0;
    const digits = resolveDigits(options, notation, usual, style === "decimal" || style === "unit" ? 3 : usual);
    const hasBothLimits = "maximumFractionDigits" in digits && "maximumSignificantDigits" in digits;
    return {
      locale,
      numberingSystem: "latn",
      style,
      ...(style === "currency" && { currency, currencyDisplay, currencySign }),
      ...(style === "unit" && { unit, unitDisplay }),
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

  const part = (type, value) => ({ type, value });

  /** The parts before and after the digits. `marks` has the part for each of ¤, % and -. */
  function affixes(pattern, sign, marks) {
    const [positive, negative] = pattern.split(";");
    const usesNegative = sign === "-" ? negative : sign && negative?.includes("-");
    const sides = (usesNegative ? negative : sign ? "-" + positive : positive).split(/[#0][#0,.]*/);
    const partsOf = (side = "") =>
      (side.match(/[¤%-]|[\s()\u200e\u200f]+|[^¤%\s()\u200e\u200f-]+(?:\s[^¤%\s()-]+)*/g) ?? []).flatMap(
        (text) =>
          marks[text] ?? part(/^[\s()\u200e\u200f]/.test(text) ? "literal" : "compact", text.replaceAll("'", "")),
      );
    return [partsOf(sides[0]), partsOf(sides[1]), sides.length > 1];
  }

  /** A mark of direction beside a symbol is no part of it. */
  const symbolParts = (type, text) =>
    text
      .match(/[\u061c\u200e\u200f]+|[^\u061c\u200e\u200f]+/g)
      .map((each) => part(/[\u061c\u200e\u200f]/.test(each) ? "literal" : type, each));

  function signOf(negative, isZero, display) {
    if (display === "never" || (isZero && (display === "exceptZero" || display === "negative"))) return "";
    if (negative) return "-";
    return display === "always" || display === "exceptZero" ? "+" : "";
  }

  function create(locales, given) {
    const options = resolve(locales, given);
    const { locale, style, notation, useGrouping } = options;
    const { symbols, patterns, plurals, groupedFrom } = basicsOf(locale);
    const hasSymbol = style === "currency" && options.currencyDisplay !== "name";
    const isPercentUnit = style === "percent" && notation === "compact";
    const pattern =
      patterns[hasSymbol ? options.currencySign : style === "percent" && !isPercentUnit ? style : "decimal"];
    const symbol = hasSymbol && currencyOf(`${locale}:${options.currency}`)[options.currencyDisplay];
    const wrap =
      style === "unit" || isPercentUnit || (style === "currency" && !hasSymbol)
        ? host.load("units").wrapper(isPercentUnit ? { locale, unit: "percent", unitDisplay: "short" } : options)
        : undefined;
    const compactPath = hasSymbol
      ? "compact_currency_formats short"
      : `compact_decimal_formats ${options.compactDisplay}`;
    const compact = notation === "compact" && compactPatterns(`${locale}:${compactPath}`);
    const category = (digits, exponent) => host.load("plural-rules").categoryOf(plurals, digits, exponent);

    const groupMark = part("group", (style === "currency" && symbols.currencyGroup) || symbols.group);
    const pointMark = (style === "currency" && symbols.currencyDecimal) || symbols.decimal;
    const laterGroups = pattern.includes(",##,") ? 2 : 3; // In India, 1,00,000.
    const leastGrouped = { always: 4, min2: 5, auto: groupedFrom, false: Infinity }[useGrouping];

    const affixesFor = remembered((key) => {
      const sign = key[0].trim();
      const marks = { __proto__: null, "%": symbolParts("percentSign", symbols.percentSign) };
      if (hasSymbol) marks["¤"] = symbolParts("currency", symbol);
      marks["-"] =
        sign === "+" ? symbolParts("plusSign", symbols.plusSign) : symbolParts("minusSign", symbols.minusSign);
      return affixes(key.slice(1), sign, marks);
    });

    /** The power of ten that a compact pattern is for, or 0 if a number of this size is written out. */
    function compactPower({ point }) {
      let power = point - 1;
      while (power >= 3 && !compact.other["1" + "0".repeat(power)]) power = Math.min(power - 1, 20);
      return power >= 3 && compact.other["1" + "0".repeat(power)] !== "0" ? power : 0;
    }

    function exponentOf(number) {
      if (!number.digits || notation === "standard") return 0;
      if (!compact) return notation === "scientific" ? number.point - 1 : Math.floor((number.point - 1) / 3) * 3;
      const power = compactPower(number);
      return power && power + 1 - compact.other["1" + "0".repeat(power)].match(/0+/)[0].length;
    }

    function digitParts([whole, fraction]) {
      const parts = [];
      let end = whole.length;
      if (end >= leastGrouped) {
        for (let size = 3; end > size; end -= size, size = laterGroups) {
          parts.unshift(groupMark, part("integer", whole.slice(end - size, end)));
        }
      }
      parts.unshift(part("integer", whole.slice(0, end)));
      if (fraction) parts.push(part("decimal", pointMark), part("fraction", fraction));
      return parts;
    }

    function finite(exact, negative) {
      let exponent = exponentOf(exact);
      let number = round(shift(exact, -exponent), negative, options);
      // Rounding can carry into the next magnitude: 999,999 is 1M and not 1000K.
      const carried = exponentOf(shift(number, exponent));
      if (number.digits && carried !== exponent) number = round(shift(exact, -(exponent = carried)), negative, options);
      const digits = written(number, options);
      const shown = { parts: digitParts(digits), isZero: !number.digits, pattern, form: "other" };
      if (compact && exponent) {
        const size = "1" + "0".repeat(compactPower(shift(number, exponent)));
        const isOne = number.digits === "1" && number.point === 1 && !digits[1] && !negative;
        shown.pattern = (isOne && compact[1]?.[size]) || (compact[category(digits)]?.[size] ?? compact.other[size]);
      } else if (notation === "scientific" || notation === "engineering") {
        shown.parts.push(part("exponentSeparator", symbols.exponential));
        if (exponent < 0) shown.parts.push(...symbolParts("exponentMinusSign", symbols.minusSign));
        shown.parts.push(part("exponentInteger", String(Math.abs(exponent))));
      }
      if (wrap) shown.form = category(exponent ? written(shift(number, exponent), options) : digits, exponent);
      return shown;
    }

    function toParts(value) {
      const number = Number(value);
      const negative = number < 0 || Object.is(number, -0);
      let shown;
      if (Number.isFinite(number) || typeof value === "bigint") {
        shown = finite(shift(decimalOf(value, number), style === "percent" ? 2 : 0), negative);
      } else {
        const type = number === number ? "infinity" : "nan";
        shown = { parts: [part(type, symbols[type])], isZero: type === "nan", pattern, form: "other" };
      }
      const sign = signOf(negative, shown.isZero, options.signDisplay);
      const [before, after, hasDigits] = affixesFor((sign || " ") + shown.pattern);
      const digits = hasDigits ? shown.parts : [];
      // A symbol that has a letter at that end does not touch a digit.
      if (hasSymbol && digits[0]?.type === "integer") {
        if (before.at(-1)?.type === "currency" && !/\p{S}$/u.test(symbol)) digits.unshift(part("literal", "\u00a0"));
        if (after[0]?.type === "currency" && !/^\p{S}/u.test(symbol)) digits.push(part("literal", "\u00a0"));
      }
      const parts = before.concat(digits, after);
      return wrap ? wrap(parts, shown.form) : parts;
    }

    return {
      resolved: options,
      format: (value) => joinParts(toParts(value)),
      formatToParts: (value) => ownParts(toParts(value)),
    };
  }

  const formatFor = cached(create);

  return {
    formatFor,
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
