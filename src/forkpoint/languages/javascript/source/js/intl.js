// The Intl namespace. Each class loads on first use, and each member that we lack says so.
(host) => {
  const { Object, Symbol, TypeError } = host.load("intrinsics");

  const FILES = { NumberFormat: "number-format", DateTimeFormat: "date-format", Collator: "collator" };
  const MISSING = [
    "DisplayNames",
    "DurationFormat",
    "ListFormat",
    "Locale",
    "PluralRules",
    "RelativeTimeFormat",
    "Segmenter",
    "getCanonicalLocales",
    "supportedValuesOf",
  ];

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
      throw new TypeError(
        `Intl.${name} is not supported. Intl has NumberFormat, DateTimeFormat and Collator, for en-US.`,
      );
    });
  }
  return { Intl };
}
