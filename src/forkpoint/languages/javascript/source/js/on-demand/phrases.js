// Intl.RelativeTimeFormat, for "3 days ago", and Intl.ListFormat, for "a, b, and c".
(host) => {
  const { Math, Number, Object, RangeError, String, TypeError } = host.load("intrinsics");
  const { branchesOf, remembered, checkLocale, oneOf, readOptions, cached, intlClass } = host.load("locale");
  const { fillParts, joinParts, ownParts } = host.load("locale");

  const style = oneOf("long", "short", "narrow");
  const unitOf = oneOf("year", "quarter", "month", "week", "day", "hour", "minute", "second");
  const formatter = (resolved, toParts) => ({
    resolved,
    format: (...given) => joinParts(toParts(...given)),
    formatToParts: (...given) => ownParts(toParts(...given)),
  });

  function relativeTimes(locales, given) {
    const readers = { style, numeric: oneOf("always", "auto"), numberingSystem: oneOf("latn") };
    const usual = { locale: checkLocale(locales), style: "long", numeric: "always", numberingSystem: "latn" };
    const resolved = { ...usual, ...readOptions("Intl.RelativeTimeFormat", given, readers) };
    const { locale } = resolved;
    const suffix = resolved.style === "long" ? "" : `-${resolved.style}`;
    const phrasesOf = remembered((unit) => branchesOf(locale, `date_fields ${unit}${suffix}`)[0]);
    const numbers = host.load("number-format").formatFor(locale);
    const plurals = new (host.load("plural-rules").PluralRules)(locale);

    return formatter(resolved, (value, name) => {
      const number = Number(value);
      if (!Number.isFinite(number)) throw new RangeError(`A relative time must be a finite number, not ${number}.`);
      const unit = unitOf(String(name).replace(/s$/, ""), "unit");
      const phrases = phrasesOf(unit);
      // Node has no phrase for more than two days away.
      const phrase = resolved.numeric === "auto" && Math.abs(number) <= 2 && phrases.relative?.[number];
      if (phrase) return [{ type: "literal", value: phrase }];
      const forms = number < 0 || Object.is(number, -0) ? phrases.past : phrases.future;
      const digits = numbers.formatToParts(Math.abs(number)).map((part) => ({ ...part, unit }));
      return fillParts(forms[plurals.select(number)] ?? forms.other, [digits]);
    });
  }

  const LIST_KINDS = { conjunction: "standard", disjunction: "or", unit: "unit" };

  /** Spanish changes "y" before the sound of i, and "o" before the sound of o. */
  function inSpanish(pattern, next) {
    if (/^(?:i|hi(?![ae]))/i.test(next)) return pattern.replace(" y ", " e ");
    return /^(?:h?o|8|11(?: |$))/i.test(next) ? pattern.replace(" o ", " u ") : pattern;
  }

  function lists(locales, given) {
    const usual = { locale: checkLocale(locales), type: "conjunction", style: "long" };
    const readers = { type: oneOf(...Object.keys(LIST_KINDS)), style };
    const resolved = { ...usual, ...readOptions("Intl.ListFormat", given, readers) };
    const [all] = branchesOf(resolved.locale, "list_patterns");
    // Each of these takes what it lacks from the next, and all from "standard".
    const kind = LIST_KINDS[resolved.type];
    const widths = kind === "unit" ? ["-narrow", "", "-short"] : ["-narrow", "-short", ""];
    const first = widths.indexOf(resolved.style === "long" ? "" : `-${resolved.style}`);
    const names = widths.slice(first).filter((width) => kind !== "unit" || width || resolved.style === "long");
    const patterns = Object.assign({}, all.standard, ...names.reverse().map((width) => all[kind + width]));

    return formatter(resolved, (list = []) => {
      const items = [...list];
      if (items.some((item) => typeof item !== "string"))
        throw new TypeError("Every item of the list must be a string.");
      return items.flatMap((value, index) => {
        const element = { type: "element", value };
        if (index === 0) return [element];
        const isLast = index === items.length - 1;
        let pattern = patterns[isLast ? (index === 1 ? 2 : "end") : index === 1 ? "start" : "middle"];
        if (isLast && resolved.locale.startsWith("es")) pattern = inSpanish(pattern, value);
        return fillParts(pattern, [[], element]);
      });
    });
  }

  return {
    RelativeTimeFormat: intlClass("RelativeTimeFormat", cached(relativeTimes), ["format", "formatToParts"]),
    ListFormat: intlClass("ListFormat", cached(lists), ["format", "formatToParts"]),
  };
}
