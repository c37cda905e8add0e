// The Intl namespace. Each class loads on first use, and each member that we lack says so.
(host) => {
  const { Object, Symbol, TypeError } = host.load("intrinsics");

  const FILES = {
    Collator: "collator",
    DateTimeFormat: "date-format",
    ListFormat: "phrases",
    NumberFormat: "number-format",
    PluralRules: "plural-rules",
    RelativeTimeFormat: "phrases",
  };
  const MISSING = ["DisplayNames", "DurationFormat", "Locale", "Segmenter", "getCanonicalLocales"];

  const Intl = Object.defineProperty({}, Symbol.toStringTag, { value: "Intl", configurable: true });
  const define = (name, value) => Object.defineProperty(Intl, name, { value, writable: true, configurable: true });

  for (const [name, file] of Object.entries(FILES)) {
    Object.defineProperty(Intl, name, {
      get: () => host.load(file)[name],
      set: (value) => define(name, value),
      configurable: true,
    });
  }
  for (const name of MISSING) {
    define(name, function () {
      throw new TypeError(`Intl.${name} is not supported. Intl has ${Object.keys(FILES).join(", ")}.`);
    });
  }
  define("supportedValuesOf", (key) => {
    const { ask, oneOf } = host.load("locale");
    if (oneOf("timeZone", "unit")(key, "Intl.supportedValuesOf") === "unit") return [...host.load("units").UNITS];
    return ask("zones").filter((name) => name.includes("/") && !name.startsWith("Etc/"));
  });
  return { Intl };
}
