// Intl.PluralRules, and the choice of a word's form for the other classes.
(host) => {
  const { Math, Number } = host.load("intrinsics");
  const { branchesOf, checkLocale, oneOf, readOptions, cached, intlClass } = host.load("locale");
  const { DIGIT_READERS, decimalOf, resolveDigits, round, written } = host.load("decimals");

  /** A rule is a tree of [operator, operands]. Its leaves are letters of UTS #35, such as `i`, the whole part. */
  function evaluate([operator, operands], letters) {
    const value = (index) => evaluate(operands[index], letters);
    if (operator === "value") return operands[0];
    if (operator === "and") return value(0) && value(1);
    if (operator === "or") return value(0) || value(1);
    if (operator === "not") return !value(0);
    if (operator === "mod") return value(0) % value(1);
    if (operator !== "relation") return letters[operator];
    const number = value(1);
    const isIn = ([least, most]) => number >= evaluate(least, letters) && number <= evaluate(most, letters);
    return Number.isInteger(number) && operands[2][1].some(isIn);
  }

  /** The category, such as "few", of a number as it is written. `rules` are a locale's [category, rule] pairs. */
  function categoryOf(rules, [whole, fraction], exponent = 0) {
    // No rule looks at more than the last six digits.
    const i = whole.length > 15 ? 1e15 + Number(whole.slice(-9)) : Number(whole);
    const trimmed = fraction.replace(/0+$/, "");
    const letters = { n: i + Number(`0.${fraction}`), i, v: fraction.length, w: trimmed.length };
    [letters.f, letters.t, letters.e, letters.c] = [Number(fraction), Number(trimmed), exponent, exponent];
    return rules?.find(([, rule]) => evaluate(rule, letters))?.[0] ?? "other";
  }

  function create(locales, given) {
    const locale = checkLocale(locales);
    const options = readOptions("Intl.PluralRules", given, { type: oneOf("cardinal", "ordinal"), ...DIGIT_READERS });
    const { type = "cardinal", minimumIntegerDigits = 1 } = options;
    const [rules] = branchesOf(locale, type === "cardinal" ? "plural_form" : "ordinal_form");
    const pluralCategories = [...(rules ?? []).map(([category]) => category), "other"].sort();
    const resolved = {
      locale,
      type,
      minimumIntegerDigits,
      ...resolveDigits(options, "standard", 0, 3),
      pluralCategories,
    };
    const digits = { roundingMode: "halfExpand", trailingZeroDisplay: "auto", ...options, ...resolved };
    function select(value) {
      const number = Number(value);
      if (!Number.isFinite(number)) return "other";
      return categoryOf(rules, written(round(decimalOf(number, Math.abs(number)), number < 0, digits), digits));
    }
    return { resolved, select };
  }

  return { categoryOf, PluralRules: intlClass("PluralRules", cached(create), ["select"], ["selectRange"]) };
}
