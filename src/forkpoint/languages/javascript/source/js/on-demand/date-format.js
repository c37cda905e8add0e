// Intl.DateTimeFormat, and the toLocale…String methods of dates. Options become a pattern: see date-pattern.js.
(host) => {
  const { Boolean, Date, Math, Number, Object, RangeError, String, TypeError } = host.load("intrinsics");
  const { branchesOf, remembered, checkLocale, oneOf, between, readOptions, cached, intlClass } = host.load("locale");
  const { ownParts } = host.load("locale");
  const { FIELD_OF, piecesOf, isField, bestPattern, styledPattern, usualHourLetter } = host.load("date-pattern");
  const { getTime } = Date.prototype;

  // For each option that asks for a field, the run of letters for each of its values.
  const words = (letter) => ({ short: letter, long: letter.repeat(4), narrow: letter.repeat(5) });
  const digits = (letter) => ({ numeric: letter, "2-digit": letter + letter });
  const RUNS = {
    weekday: words("E"),
    era: words("G"),
    year: digits("y"),
    month: { ...digits("M"), ...words("M"), short: "MMM" },
    day: digits("d"),
    dayPeriod: words("B"),
    hour: digits("j"), // Whichever letter the hour cycle has.
    minute: digits("m"),
    second: digits("s"),
    fractionalSecondDigits: { 1: "S", 2: "SS", 3: "SSS" },
    timeZoneName: { short: "z", long: "zzzz", shortOffset: "O", longOffset: "OOOO" },
  };
  const HOUR_LETTERS = { h11: "K", h12: "h", h23: "H", h24: "k" };
  const keyOf = (table, run) => Object.keys(table).find((key) => table[key] === run);

  const DATE_FIELDS = ["weekday", "year", "month", "day"];
  const TIME_FIELDS = ["dayPeriod", "hour", "minute", "second", "fractionalSecondDigits"];
  const NUMERIC_DATE = { year: "numeric", month: "numeric", day: "numeric" };
  const NUMERIC_TIME = { hour: "numeric", minute: "numeric", second: "numeric" };
  const FOUR_CENTURIES = 146097 * 864e5;

  const style = oneOf("full", "long", "medium", "short");
  const READERS = {
    dateStyle: style,
    timeStyle: style,
    ...Object.fromEntries(Object.entries(RUNS).map(([name, runs]) => [name, oneOf(...Object.keys(runs))])),
    fractionalSecondDigits: between(1, 3),
    hour12: Boolean,
    hourCycle: oneOf(...Object.keys(HOUR_LETTERS)),
    timeZone: (value) => host.load("time-zone").findZone(value),
    calendar: oneOf("gregory"),
    numberingSystem: oneOf("latn"),
    formatMatcher: oneOf("best fit"),
  };

  /** A method `needs` one of some fields, adds its `defaults` otherwise, and `refuses` a style. */
  function patternFor(locale, options, hourLetter, { needs, defaults, refuses }) {
    const { dateStyle, timeStyle } = options;
    if (options[refuses]) throw new TypeError(`Invalid option: ${refuses}. Use toLocaleString for a date with a time.`);
    if (dateStyle || timeStyle) {
      const given = Object.keys(RUNS).find((name) => options[name]);
      if (given) throw new TypeError(`Can't set option ${given} when dateStyle or timeStyle is used.`);
      return styledPattern(locale, dateStyle, timeStyle, hourLetter);
    }
    const fields = needs.some((name) => options[name]) ? options : { ...options, ...defaults };
    const skeleton = Object.entries(RUNS).map(([name, runs]) => runs[fields[name]] ?? "");
    return bestPattern(locale, skeleton.join("").replaceAll("j", hourLetter ?? usualHourLetter(locale)));
  }

  const namesOf = remembered((locale) => {
    const [months, days, eras, periods, rules] = branchesOf(
      locale,
      "months",
      "days",
      "eras",
      "day_periods format",
      "day_period_rules",
    );
    return { months, days, eras, periods, rules: rules?.None ?? {} };
  });

  const widthOf = (run) => ({ 4: "wide", 5: "narrow", 6: "short" })[run.length] ?? "abbreviated";

  /** A part of the day such as "in the morning". It is noon only if the smallest field that is shown says so. */
  function dayPeriodWriter(names, rules, fields) {
    return (date) => {
      const hour = date.getUTCHours() * 3600;
      const past =
        (fields.includes("minute") && date.getUTCMinutes()) || (fields.includes("second") && date.getUTCSeconds());
      if (hour === 43200 && !past && rules.noon && names.noon) return names.noon;
      const holds = ({ from, before }) =>
        from < before ? hour >= from && hour < before : hour >= from || hour < before;
      return names[Object.keys(rules).find((key) => rules[key].some(holds))] ?? names[hour < 43200 ? "am" : "pm"];
    };
  }

  /** A function that writes one field. It takes the local time, as a date in UTC, and then what only some need. */
  function writerOf(run, locale, zone, fields) {
    const padded = (read) => (date, year) => String(read(date, year)).padStart(run.length, "0");
    const names = () => namesOf(locale);
    const context = run[0] === "L" || run[0] === "c" ? "stand-alone" : "format";
    const listed = (list, read) => (date, year) => list[read(date, year)];
    switch (FIELD_OF[run[0]]) {
      case "era":
        return listed(names().eras[widthOf(run)], (_, year) => (year > 0 ? 1 : 0));
      case "year":
        return padded((_, year) => (year > 0 ? year : 1 - year) % (run.length === 2 ? 100 : Infinity));
      case "month":
        if (run.length < 3) return padded((date) => date.getUTCMonth() + 1);
        return listed(names().months[context][widthOf(run)], (date) => date.getUTCMonth() + 1);
      case "weekday":
        return listed(names().days[context][widthOf(run)], (date) => (date.getUTCDay() + 6) % 7);
      case "day":
        return padded((date) => date.getUTCDate());
      case "dayPeriod": {
        const periods = { ...names().periods.abbreviated, ...names().periods[widthOf(run)] };
        if (run[0] === "B") return dayPeriodWriter(periods, names().rules, fields);
        return (date) => periods[date.getUTCHours() < 12 ? "am" : "pm"];
      }
      case "hour": {
        const [cycle, zero] = { K: [12, 0], h: [12, 12], H: [24, 0], k: [24, 24] }[run[0]];
        return padded((date) => date.getUTCHours() % cycle || zero);
      }
      case "minute":
        return padded((date) => date.getUTCMinutes());
      case "second":
        return padded((date) => date.getUTCSeconds());
      case "fractionalSecond":
        return (date) => String(1000 + date.getUTCMilliseconds()).slice(1, 1 + run.length);
      default: {
        const zones = host.load("time-zone");
        const name = zones.namer(zone ?? zones.UTC, locale, keyOf(RUNS.timeZoneName, run) ?? "short");
        return (_date, _year, time, state) => name(time, state);
      }
    }
  }

  /** What resolvedOptions says of the fields, which the locale may have given other widths. */
  function shownFields(runs) {
    const shown = {};
    for (const [name, table] of Object.entries(RUNS)) {
      const run = runs.find(
        (each) => name.replace("Digits", "") === FIELD_OF[each[0]] && (name !== "dayPeriod" || each[0] === "B"),
      );
      if (!run) continue;
      const usual = run
        .replaceAll("L", "M")
        .replaceAll("c", "E")
        .replace(/[hKHk]/g, "j");
      shown[name] = name === "fractionalSecondDigits" ? run.length : (keyOf(table, usual) ?? "short");
    }
    return shown;
  }

  function create(locales, given, method) {
    const locale = checkLocale(locales);
    const options = readOptions("Intl.DateTimeFormat", given, READERS);
    const { hour12, dateStyle, timeStyle, timeZone: zone } = options;
    const twelve = locale.startsWith("ja") ? "K" : "h";
    const hourLetter = hour12 === undefined ? HOUR_LETTERS[options.hourCycle] : hour12 ? twelve : "H";
    const pieces = piecesOf(patternFor(locale, options, hourLetter, method)).map((piece) =>
      hourLetter && FIELD_OF[piece[0]] === "hour" ? hourLetter.repeat(piece.length) : piece,
    );
    const runs = pieces.filter(isField);
    const fields = runs.map((run) => FIELD_OF[run[0]]);
    const writers = pieces.map((piece) => {
      if (isField(piece)) return writerOf(piece, locale, zone, fields);
      const text = piece.replace(/'([^']*)'/g, (_, quoted) => quoted || "'");
      return () => text;
    });

    function texts(value) {
      const time = getTime.call(new Date(value === undefined ? Date.now() : Number(value)));
      if (time !== time) throw new RangeError("Invalid time value");
      const state = zone ? zone.stateAt(time / 1000) : [0, false];
      // At either end of time, the local time may be no valid date. The calendar repeats every four centuries.
      const cycles = Math.trunc(time / 8e15);
      const date = new Date(time - cycles * FOUR_CENTURIES + state[0] * 1000);
      const year = date.getUTCFullYear() + cycles * 400;
      // CLDR has narrow spaces, as before AM and PM. Node writes plain ones, which more programs can read back.
      return writers.map((write) => write(date, year, time, state).replaceAll("\u202f", " "));
    }

    const hourCycle = keyOf(HOUR_LETTERS, runs[fields.indexOf("hour")]?.[0]);
    const resolved = {
      locale,
      calendar: "gregory",
      numberingSystem: "latn",
      timeZone: zone?.name ?? "UTC",
      ...(hourCycle && { hourCycle, hour12: hourCycle < "h23" }),
      ...(dateStyle || timeStyle ? { dateStyle, timeStyle } : shownFields(runs)),
    };
    const partOf = (value, index) => ({ type: isField(pieces[index]) ? FIELD_OF[pieces[index][0]] : "literal", value });
    return {
      resolved,
      format: (value) => texts(value).join(""),
      formatToParts: (value) => ownParts(texts(value).map(partOf)),
    };
  }

  const formatsOf = (method) => cached((locales, options) => create(locales, options, method));

  function dateMethod(method) {
    const formatFor = formatsOf(method);
    return function (locales, options) {
      const time = getTime.call(this);
      return Number.isNaN(time) ? "Invalid Date" : formatFor(locales, options).format(time);
    };
  }

  const needs = [...DATE_FIELDS, ...TIME_FIELDS];
  const formatFor = formatsOf({ needs, defaults: NUMERIC_DATE });
  return {
    DateTimeFormat: intlClass(
      "DateTimeFormat",
      formatFor,
      ["format", "formatToParts"],
      ["formatRange", "formatRangeToParts"],
    ),
    toLocaleString: dateMethod({ needs, defaults: { ...NUMERIC_DATE, ...NUMERIC_TIME } }),
    toLocaleDateString: dateMethod({ needs: DATE_FIELDS, defaults: NUMERIC_DATE, refuses: "timeStyle" }),
    toLocaleTimeString: dateMethod({ needs: TIME_FIELDS, defaults: NUMERIC_TIME, refuses: "dateStyle" }),
  };
}
