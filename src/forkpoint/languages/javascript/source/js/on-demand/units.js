// The words that go around a formatted number: a unit, or the name of a currency.
(host) => {
  const { Object, RangeError } = host.load("intrinsics");
  const { branchesOf, fillParts } = host.load("locale");

  // The units that the standard allows, by the kind under which CLDR lists them.
  const KINDS = {
    angle: "degree",
    area: "acre hectare",
    concentr: "percent",
    digital: "bit byte gigabit gigabyte kilobit kilobyte megabit megabyte petabyte terabit terabyte",
    duration: "day hour microsecond millisecond minute month nanosecond second week year",
    length: "centimeter foot inch kilometer meter mile mile-scandinavian millimeter yard",
    mass: "gram kilogram ounce pound stone",
    temperature: "celsius fahrenheit",
    volume: "fluid-ounce gallon liter milliliter",
  };
  const IDS = { __proto__: null };
  for (const [kind, units] of Object.entries(KINDS)) for (const unit of units.split(" ")) IDS[unit] = `${kind}-${unit}`;
  const UNITS = Object.keys(IDS).sort();

  function checkUnit(unit) {
    const pieces = unit.split("-per-");
    if (pieces.length <= 2 && pieces.every((piece) => piece in IDS)) return unit;
    throw new RangeError(`Invalid unit: ${unit}. Use one of these, or two joined by -per-: ${UNITS.join(" ")}.`);
  }

  /** A function from a plural category to a pattern such as "{0} km". */
  function unitPatterns({ locale, unit, unitDisplay }) {
    const [counted, per] = unit.split("-per-");
    const ids = [IDS[counted], IDS[per], `speed-${unit}`, `consumption-${unit}`];
    const paths = [
      ...ids.map((id) => `unit_patterns ${id} ${unitDisplay}`),
      `compound_unit_patterns per ${unitDisplay}`,
    ];
    const [forms, divisor, speed, consumption, joined] = branchesOf(locale, ...paths);
    const whole = per ? (speed ?? consumption) : forms;
    if (whole) return (form) => whole[form] ?? whole.other;
    const outer =
      divisor.per ?? joined.compound.replace("{1}", (divisor.one ?? divisor.other).replace("{0}", "").trim());
    return (form) => outer.replace("{0}", forms[form] ?? forms.other);
  }

  /** A function that takes a number's parts and its plural category, and adds the words. */
  function wrapper(options) {
    if (options.unit) {
      const patternFor = unitPatterns(options);
      const partsOf = (text) =>
        text.match(/\S(?:.*\S)?|\s+/g).map((value) => ({ type: value.trim() ? "unit" : "literal", value }));
      return (parts, form) => fillParts(patternFor(form), [parts], partsOf);
    }
    const { locale, currency } = options;
    const paths = [`currency_names_plural ${currency}`, `currency_names ${currency}`, "currency_unit_patterns"];
    const [forms, name, patterns] = branchesOf(locale, ...paths);
    return (parts, form) => {
      const value = forms?.[form] ?? forms?.other ?? name ?? currency;
      return fillParts(patterns[form] ?? patterns.other, [parts, { type: "currency", value }]);
    };
  }

  return { UNITS, checkUnit, wrapper };
}
