// Finds a locale's pattern for the fields that a script wants, by the method of UTS #35, "Matching Skeletons".
//
// A *pattern* is text such as "E, d. MMM y", where a run of one letter is a field and its length is the width. A
// *skeleton* is only the fields. A locale has patterns for some skeletons. The nearest one is taken, and its widths
// are changed.
(host) => {
  const { Map, Math, Object, RangeError } = host.load("intrinsics");
  const { branchesOf, remembered } = host.load("locale");

  // The letters of each field, from the largest field to the smallest.
  const FIELDS = {
    era: "G",
    year: "y",
    month: "ML",
    weekday: "Ec",
    day: "d",
    dayPeriod: "aB",
    hour: "hKHk",
    minute: "m",
    second: "s",
    fractionalSecond: "S",
    timeZoneName: "zOv",
  };
  const NAMES = Object.keys(FIELDS);
  const DATE_FIELDS = NAMES.slice(0, 5);
  const FIELD_OF = Object.fromEntries(NAMES.flatMap((name) => [...FIELDS[name]].map((letter) => [letter, name])));
  const STYLES = ["full", "long", "medium", "short"];

  // How far a letter is from the first letter of its field.
  const REMOTENESS = { L: 16, c: 32, B: 48, K: 16, H: 160, k: 176, O: 16, v: 32 };
  const MISSING = 0x1000;
  const EXTRA = 0x10000;

  const piecesOf = (pattern) => pattern.match(/([a-zA-Z])\1*|(?:'[^']*'|[^a-zA-Z'])+/g) ?? [];
  const isField = (piece) => /^[a-zA-Z]/.test(piece);
  const isNumber = (run) => !"GEcaBzOv".includes(run[0]) && (FIELD_OF[run[0]] !== "month" || run.length < 3);

  /** Each field's run of letters, by the field's name. A field that scripts cannot ask for is under "undefined". */
  function skeletonOf(text) {
    const fields = Object.fromEntries(
      piecesOf(text)
        .filter(isField)
        .map((run) => [FIELD_OF[run[0]], run]),
    );
    if (/[hK]/.test(fields.hour ?? "")) fields.dayPeriod ??= "a";
    else if (fields.hour) delete fields.dayPeriod;
    return fields;
  }

  /** A place on a line: numbers lie on one side, words on the other, and alike widths close together. */
  function placeOf(run) {
    const remoteness = REMOTENESS[run[0]] ?? 0;
    return isNumber(run) ? 256 + remoteness + run.length : -256 - remoteness - ({ 4: 4, 5: 1, 6: 2 }[run.length] ?? 3);
  }

  const patternsOf = remembered((locale) => {
    const paths = [
      "date_formats",
      "time_formats",
      "datetime_skeletons",
      "datetime_formats",
      "datetime_formats_relative",
    ];
    const [dates, times, listed, plain, atTime, amended, added] = branchesOf(
      locale,
      ...paths,
      "joiners",
      "added_fields",
    );
    const known = new Map();
    function add(pattern, text) {
      const fields = skeletonOf(text ?? pattern);
      const key = NAMES.map((name) => fields[name] ?? "").join("");
      // ddd is a day as an ordinal, and yy has an apostrophe. Node has neither.
      const isUsable = !("undefined" in fields) && fields.day !== "ddd" && !text?.includes("yy");
      if (isUsable && (text || !known.has(key))) known.set(key, { pattern, fields, isListed: text !== undefined });
    }
    for (const letter of "GyMEdaHmsSv") add(letter);
    for (const style of STYLES) for (const patterns of [dates, times]) add(patterns[style]);
    for (const text of Object.keys(listed).sort()) add(listed[text], text);
    return { dates, times, added, candidates: [...known.values()], joiners: { ...plain, ...atTime, ...amended } };
  });

  function nearest(candidates, wanted, names) {
    let best;
    for (const candidate of candidates) {
      let distance = 0;
      for (const name of NAMES) {
        const [ours, theirs] = [names.includes(name) && wanted[name], candidate.fields[name]];
        if (ours) distance += theirs ? Math.abs(placeOf(ours) - placeOf(theirs)) : MISSING;
        else if (theirs) distance += EXTRA;
        if (distance > best?.distance) break;
      }
      if (distance > best?.distance) continue;
      const missing = names.filter((name) => !candidate.fields[name]);
      // Of two that are equally near, the one that lacks the smaller fields is better.
      const lack = missing.reduce((sum, name) => sum + 2 ** NAMES.indexOf(name), 0);
      if (distance !== best?.distance || lack > best.lack) best = { ...candidate, distance, missing, lack };
    }
    return best;
  }

  /** Gives a candidate's pattern the widths that are wanted, except where the locale has a reason for its own. */
  function adjusted({ pattern, fields, isListed }, wanted) {
    const adjust = (run) => {
      const name = isField(run) && FIELD_OF[run[0]];
      const asked = name && wanted[name];
      if (!asked || name === "minute" || name === "second") return run;
      const width = name === "weekday" ? Math.max(asked.length, 3) : asked.length;
      const listed = isListed && fields[name];
      const keepsWidth = listed && (listed.length === width || isNumber(listed) !== isNumber(run));
      const keepsLetter = ["hour", "month", "weekday", "year"].includes(name);
      return (keepsLetter ? run : asked)[0].repeat(keepsWidth ? run.length : width);
    };
    return piecesOf(pattern).map(adjust).join("");
  }

  /** The pattern for some of the wanted fields. What the nearest lacks is added at its end. */
  function covering(locale, wanted, names) {
    const { candidates, added } = patternsOf(locale);
    let best = nearest(candidates, wanted, names);
    let pattern = adjusted(best, wanted);
    for (let { missing } = best; missing.length > 0;) {
      if (missing.includes("fractionalSecond") && wanted.second && !missing.includes("second")) {
        const point = branchesOf(locale, "number_symbols latn decimal")[0];
        pattern = piecesOf(pattern)
          .map((run) => (run[0] === "s" ? run + point + wanted.fractionalSecond : run))
          .join("");
        missing = missing.filter((name) => name !== "fractionalSecond");
        continue;
      }
      best = nearest(candidates, wanted, missing);
      const joiner = added[missing.findLast((name) => best.fields[name])];
      if (!joiner) {
        const asked = names.filter((name) => name !== "dayPeriod" || wanted[name] !== "a");
        throw new RangeError(`Showing only ${asked.join(" and ")} is not supported. Add the fields between them.`);
      }
      pattern = join(joiner, pattern, adjusted(best, wanted));
      missing = best.missing;
    }
    return pattern;
  }

  const join = (joiner, ...patterns) => joiner.replace(/\{(\d)\}/g, (_, index) => patterns[index]);

  function bestPattern(locale, skeleton) {
    const wanted = skeletonOf(skeleton);
    const names = NAMES.filter((name) => wanted[name]);
    const { candidates, joiners } = patternsOf(locale);
    const whole = nearest(candidates, wanted, names);
    if (whole.distance < EXTRA && whole.missing.length === 0) return adjusted(whole, wanted);
    const [date, time] = [true, false].map((isDate) => {
      const some = names.filter((name) => DATE_FIELDS.includes(name) === isDate);
      return some.length > 0 ? covering(locale, wanted, some) : "";
    });
    if (!date || !time) return date + time;
    const style = { 3: "medium", 4: wanted.weekday ? "full" : "long" }[wanted.month?.length] ?? "short";
    return join(joiners[style], time, date);
  }

  /** The pattern for dateStyle and timeStyle, with this letter for its hours. */
  function styledPattern(locale, dateStyle, timeStyle, hourLetter) {
    const { dates, times, joiners } = patternsOf(locale);
    const [date, time] = [dates[dateStyle], times[timeStyle]];
    const pattern = date && time ? join(joiners[dateStyle], time, date) : (date ?? time);
    if (!time || hourLetter === undefined || hourLetter === skeletonOf(time).hour[0]) return pattern;
    const runs = piecesOf(pattern).filter((run) => isField(run) && FIELD_OF[run[0]] !== "dayPeriod");
    return bestPattern(locale, runs.join("").replace(/[hKHk]/g, hourLetter));
  }

  const usualHourLetter = (locale) => (/[hK]/.test(skeletonOf(patternsOf(locale).times.short).hour) ? "h" : "H");

  return { FIELD_OF, piecesOf, isField, bestPattern, styledPattern, usualHourLetter };
}
