// Intl.DateTimeFormat and the toLocale…String methods of dates, for en-US in UTC.
//
// Options become a pattern such as "{month}/{day}/{year}" and a width for each field.
(host) => {
  const { Boolean, Date, Number, Object, RangeError, String, TypeError } = host.load("intrinsics");
  const { checkLocale, oneOf, between, readOptions, cached, intlClass, joinParts } = host.load("locale");
  const { getTime } = Date.prototype;

  const MONTHS = "January February March April May June July August September October November December".split(" ");
  const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
  const UTC = /^(?:Etc\/)?(?:UTC|GMT|UCT|Universal|Zulu)$/i;
  const ZONE_NAMES = { short: "UTC", long: "Coordinated Universal Time" };

  const DATE_FIELDS = ["weekday", "year", "month", "day"];
  const TIME_FIELDS = ["hour", "minute", "second", "fractionalSecondDigits"];
  const NUMERIC_DATE = { year: "numeric", month: "numeric", day: "numeric" };
  const NUMERIC_TIME = { hour: "numeric", minute: "2-digit", second: "2-digit" };

  const DATE_STYLES = {
    full: { ...NUMERIC_DATE, month: "long", weekday: "long" },
    long: { ...NUMERIC_DATE, month: "long" },
    medium: { ...NUMERIC_DATE, month: "short" },
    short: { ...NUMERIC_DATE, year: "2-digit" },
  };
  const TIME_STYLES = {
    full: { ...NUMERIC_TIME, timeZoneName: "long" },
    long: { ...NUMERIC_TIME, timeZoneName: "short" },
    medium: NUMERIC_TIME,
    short: { hour: "numeric", minute: "2-digit" },
  };

  // By the fields present. Where there are two patterns, the second is for a month in words.
  const DATE_PATTERNS = {
    "": [""],
    weekday: ["{weekday}"],
    year: ["{year}"],
    month: ["{month}"],
    day: ["{day}"],
    "weekday day": ["{day} {weekday}"],
    "year month": ["{month}/{year}", "{month} {year}"],
    "month day": ["{month}/{day}", "{month} {day}"],
    "weekday month day": ["{weekday}, {month}/{day}", "{weekday}, {month} {day}"],
    "year month day": ["{month}/{day}/{year}", "{month} {day}, {year}"],
    "weekday year month day": ["{weekday}, {month}/{day}/{year}", "{weekday}, {month} {day}, {year}"],
  };
  const TIME_PATTERNS = {
    "": "",
    hour: "{hour}",
    minute: "{minute}",
    second: "{second}",
    fractionalSecondDigits: "{fractionalSecond}",
    "hour minute": "{hour}:{minute}",
    "minute second": "{minute}:{second}",
    "second fractionalSecondDigits": "{second}.{fractionalSecond}",
    "hour minute second": "{hour}:{minute}:{second}",
    "minute second fractionalSecondDigits": "{minute}:{second}.{fractionalSecond}",
    "hour minute second fractionalSecondDigits": "{hour}:{minute}:{second}.{fractionalSecond}",
  };

  const digits = oneOf("numeric", "2-digit");
  const style = oneOf("full", "long", "medium", "short");
  const READERS = {
    dateStyle: style,
    timeStyle: style,
    weekday: oneOf("long", "short", "narrow"),
    year: digits,
    month: oneOf("numeric", "2-digit", "long", "short", "narrow"),
    day: digits,
    hour: digits,
    minute: digits,
    second: digits,
    fractionalSecondDigits: between(1, 3),
    hour12: Boolean,
    hourCycle: oneOf("h11", "h12", "h23", "h24"),
    timeZone(value) {
      if (UTC.test(value)) return "UTC";
      throw new RangeError(
        `The time zone "${value}" is not supported. Use "UTC", and add the offset to the date yourself.`,
      );
    },
    timeZoneName: oneOf(...Object.keys(ZONE_NAMES)),
    calendar: oneOf("gregory"),
    numberingSystem: oneOf("latn"),
    formatMatcher: oneOf("best fit"),
  };

  const present = (fields, names) => names.filter((name) => fields[name]);

  /** The fields to show. A method has the fields it `needs` one of, and the `defaults` it adds otherwise. */
  function chooseFields(options, { needs, defaults, refuses }) {
    const { dateStyle, timeStyle } = options;
    if (options[refuses]) throw new TypeError(`Invalid option: ${refuses}. Use toLocaleString for a date with a time.`);
    const given = present(options, [...DATE_FIELDS, ...TIME_FIELDS, "timeZoneName"]);
    if (dateStyle || timeStyle) {
      if (given.length) throw new TypeError(`Can't set option ${given[0]} when dateStyle or timeStyle is used.`);
      return { ...DATE_STYLES[dateStyle], ...TIME_STYLES[timeStyle] };
    }
    const fields = Object.fromEntries(given.map((name) => [name, options[name]]));
    return present(fields, needs).length ? fields : { ...fields, ...defaults };
  }

  function patternFor(patterns, fields, names) {
    const chosen = present(fields, names);
    const pattern = patterns[chosen.join(" ")];
    if (pattern !== undefined) return pattern;
    throw new RangeError(`Showing only ${chosen.join(" and ")} is not supported. Add the fields between them.`);
  }

  function buildPattern(fields, hourCycle) {
    const [numeric, worded = numeric] = patternFor(DATE_PATTERNS, fields, DATE_FIELDS);
    const date = fields.month === "numeric" || fields.month === "2-digit" ? numeric : worded;
    let time = patternFor(TIME_PATTERNS, fields, TIME_FIELDS);
    if (hourCycle === "h11" || hourCycle === "h12") time += " {dayPeriod}";
    if (fields.timeZoneName && time === "{hour}") time += "h";
    const followsWeekday = fields.hour && time !== "{hour}" && !fields.timeZoneName && !fields.fractionalSecondDigits;
    if (fields.timeZoneName) time += time ? " {timeZoneName}" : "{timeZoneName}";
    if (!date || !time) return date + time;
    if (date === "{weekday}" && followsWeekday) return `${date} ${time}`;
    return date + (fields.month === "long" ? " at " : ", ") + time;
  }

  const number = (value, width) => (width === "2-digit" ? String(value % 100).padStart(2, "0") : String(value));
  const word = (text, width) => (width === "long" ? text : text.slice(0, width === "short" ? 3 : 1));

  const WRITERS = {
    weekday: (date, { weekday }) => word(WEEKDAYS[date.getUTCDay()], weekday),
    year(date, { year }) {
      const full = date.getUTCFullYear();
      return number(full > 0 ? full : 1 - full, year);
    },
    month(date, { month }) {
      const index = date.getUTCMonth();
      return month === "numeric" || month === "2-digit" ? number(index + 1, month) : word(MONTHS[index], month);
    },
    day: (date, { day }) => number(date.getUTCDate(), day),
    hour(date, { hour }, cycle) {
      const hours = date.getUTCHours();
      return number({ h11: hours % 12, h12: hours % 12 || 12, h23: hours, h24: hours || 24 }[cycle], hour);
    },
    minute: (date, { minute }) => number(date.getUTCMinutes(), minute),
    second: (date, { second }) => number(date.getUTCSeconds(), second),
    fractionalSecond: (date, fields) =>
      String(1000 + date.getUTCMilliseconds()).slice(1, 1 + fields.fractionalSecondDigits),
    dayPeriod: (date) => (date.getUTCHours() < 12 ? "AM" : "PM"),
    timeZoneName: (date, { timeZoneName }) => ZONE_NAMES[timeZoneName],
  };

  function create(locales, given, method) {
    const locale = checkLocale(locales);
    const options = readOptions("Intl.DateTimeFormat", given, READERS);
    const { hour12, dateStyle, timeStyle } = options;
    const fields = chooseFields(options, method);
    const hourCycle = fields.hour && (hour12 === undefined ? (options.hourCycle ?? "h12") : hour12 ? "h12" : "h23");
    const is24 = hourCycle === "h23" || hourCycle === "h24";

    // The locale, not the option, decides these widths.
    if (is24) fields.hour = "2-digit";
    if (fields.minute) fields.minute = fields.hour || fields.second ? "2-digit" : "numeric";
    if (fields.second) fields.second = fields.minute ? "2-digit" : "numeric";

    const pieces = buildPattern(fields, hourCycle).split(/[{}]/);

    function formatToParts(value) {
      const date = new Date(value === undefined ? Date.now() : Number(value));
      if (Number.isNaN(date.getTime())) throw new RangeError("Invalid time value");
      const write = (piece, index) =>
        index % 2 ? { type: piece, value: WRITERS[piece](date, fields, hourCycle) } : { type: "literal", value: piece };
      return pieces.map(write).filter((part) => part.value);
    }

    const resolved = {
      locale,
      calendar: "gregory",
      numberingSystem: "latn",
      timeZone: "UTC",
      ...(hourCycle && { hourCycle, hour12: !is24 }),
      ...(dateStyle || timeStyle ? { dateStyle, timeStyle } : fields),
    };
    return { resolved, formatToParts, format: (value) => joinParts(formatToParts(value)) };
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
