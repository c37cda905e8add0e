// Reads a date from text as Node does. The time zone is UTC unless the text has one.
//
// The standard defines only the ISO format. Beyond it, Node deals the numbers of a text out to a date, a time and an
// offset, according to the punctuation around them, and checks the ranges at the end. A word that it does not know is
// skipped if it comes before any number, and spoils the date otherwise. Any month may have a day 31, which runs over.
(host) => {
  const { Date, Function, Map, Math, Object, RegExp, queueMicrotask } = host.load("intrinsics");
  const { parseInEngine } = host.load("corrections");
  const { UTC } = Date;
  const exec = Function.prototype.call.bind(RegExp.prototype.exec);

  // What the engine reads as Node does, and much faster than the rest of this file.
  const USUAL = new RegExp(
    /^[12]\d\d\d-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])/.source +
      /(?:[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d\d\d\d?\d?\d?)?)?(?:Z|[+-][01]\d:[0-5]\d)?)?$/.source,
  );
  const ISO_TIME = /^[Tt](\d\d):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?:[Zz]|([+-])(\d\d):?(\d\d))?$/;
  const ISO_DATE = /^(\d{4}|\+\d{6}|-(?!0{6})\d{6})(?!\d)(?:-(0[1-9]|1[0-2])(?!\d)(?:-(0[1-9]|[12]\d|3[01])(?!\d))?)?/;
  const TOKEN = /\d+|(?:[^\0-@\s]|[\u2028\u2029])+|[^]/g;

  const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
  const ZONES = { __proto__: null, z: 0, ut: 0, utc: 0, gmt: 0 };
  Object.assign(ZONES, { edt: -4, est: -5, cdt: -5, cst: -6, mdt: -6, mst: -7, pdt: -7, pst: -8 });

  const isNumber = (token) => token !== undefined && token[0] >= "0" && token[0] <= "9";
  const isSpace = (token) => token.trim() === "" && token[0] !== "\u2028" && token[0] !== "\u2029";
  const isWord = (token) => token[0] >= "A" && !isSpace(token);
  const isSign = (token) => token === "+" || token === "-";
  const isDay = (number) => number >= 1 && number <= 31;
  const lowerCase = (word) => word.replace(/[A-Z]/g, (letter) => letter.toLowerCase());

  /** Only nine digits count, not including zeros at the start. */
  const valueOf = (digits) => (digits.length <= 9 ? +digits : +digits.replace(/^0+/, "").slice(0, 9));
  const millisecondsOf = (digits) =>
    digits.length <= 3
      ? digits * 10 ** (3 - digits.length)
      : Math.floor(valueOf(digits) / 10 ** (Math.min(digits.length, 9) - 3));

  /** A remark in brackets, which may nest, is one token. */
  function tokensOf(text) {
    const all = text.match(TOKEN) ?? [];
    if (!text.includes("(")) return all;
    let depth = 0;
    return all.filter((token) => {
      const isOutside = depth === 0;
      if (token === "(") depth++;
      else if (token === ")" && depth > 0) depth--;
      return isOutside;
    });
  }

  function compose(year, month, day, [hour = 0, minute = 0, second = 0, millisecond = 0], offset) {
    const isEndOfDay = hour === 24 && minute + second + millisecond === 0;
    if (!isEndOfDay && (hour > 23 || minute > 59 || second > 59 || millisecond > 999)) return NaN;
    if (month < 1 || month > 12 || !isDay(day) || Math.abs(offset) * 60 >= 2 ** 31) return NaN;
    // Date.UTC takes 0 to 99 for 1900 to 1999. The calendar repeats every 400 years, which have 146,097 days.
    if (year >= 0 && year <= 99) [year, day] = [year + 400, day - 146097];
    return UTC(year, month - 1, day, hour, minute - offset, second, millisecond);
  }

  function parseAnyText(text) {
    if (text.includes("\0")) text = text.slice(0, text.indexOf("\0"));
    const iso = exec(ISO_DATE, text);
    if (iso === null) {
      // A sign promises a year of six digits. If those are all zeros, they are passed over.
      return parseLoosely(tokensOf(text.replace(/^-0{6}(?!\d)/, "-")), []);
    }
    const date = iso
      .slice(1)
      .filter((part) => part !== undefined)
      .map((part) => +part);
    let rest = text.slice(iso[0].length);
    if (rest === "") return compose(date[0], date[1] ?? 1, date[2] ?? 1, [], 0);
    if (date.length < 3 && rest[0] === "-") rest = rest.slice(1);
    else if (rest[0] === "T" || rest[0] === "t") {
      const time = exec(ISO_TIME, rest);
      if (time !== null) return parseIsoTime(date, time);
      if (tokensOf(rest)[0].length === 1) return NaN;
    }
    return parseLoosely(tokensOf(rest), date);
  }

  function parseIsoTime([year, month = 1, day = 1], match) {
    const [, hour, minute, second = 0, fraction = "0", sign = "+", hours = 0, minutes = 0] = match;
    if (hours > 23 || minutes > 59 || (hour === "24" && valueOf(fraction) > 0)) return NaN;
    const offset = (hours * 60 + +minutes) * (sign === "-" ? -1 : 1);
    return compose(year, month, day, [+hour, +minute, +second, millisecondsOf(fraction)], offset);
  }

  function parseLoosely(tokens, date) {
    const time = [];
    let monthName, halfDay, sign, zoneHours, zoneMinutes;
    let hasNumber = date.length > 0;
    let at = 0;
    const skip = (symbol) => tokens[at] === symbol && ++at;
    const fitsTime = (number) =>
      time.length === 3 ? number <= 999 : time.length > 0 && time.length < 3 && number <= 59;
    const endTime = (...numbers) => {
      for (const number of [...numbers, 0, 0]) if (time.length < 4) time.push(number);
    };

    while (at < tokens.length) {
      const token = tokens[at++];
      if (isNumber(token)) {
        const number = valueOf(token);
        hasNumber = true;
        if (skip(":")) {
          const lacksMinutes = skip(":");
          if (time.length >= (lacksMinutes ? 1 : 4)) return NaN;
          time.push(number);
          if (lacksMinutes) time.push(0);
          else skip(".");
        } else if (skip(".") && fitsTime(number)) {
          if (!isNumber(tokens[at])) return NaN;
          endTime(number, millisecondsOf(tokens[at++]));
        } else if (zoneHours !== undefined && zoneMinutes === undefined && number <= 59) {
          zoneMinutes = number;
        } else if (fitsTime(number)) {
          endTime(number);
          const next = tokens[at] ?? " ";
          if (!isSpace(next) && !isSign(next) && next !== "Z" && next !== "z") return NaN;
        } else {
          if (date.push(number) > 3) return NaN;
          skip("-");
        }
      } else if (isWord(token)) {
        const word = lowerCase(token.slice(0, 4));
        if ((word === "am" || word === "pm") && time.length > 0) {
          halfDay = word === "am" ? 0 : 12;
        } else if (MONTHS.includes(word.slice(0, 3))) {
          monthName = MONTHS.indexOf(word.slice(0, 3)) + 1;
          skip("-");
        } else if (word in ZONES && hasNumber) {
          [sign, zoneHours, zoneMinutes] = [ZONES[word] < 0 ? -1 : 1, Math.abs(ZONES[word]), 0];
        } else if (hasNumber || isNumber(tokens[at])) {
          return NaN;
        }
      } else if (isSign(token) && (time.length > 0 || (zoneHours === 0 && zoneMinutes === 0))) {
        const digits = isNumber(tokens[at]) ? tokens[at++] : "";
        const number = valueOf(digits);
        sign = token === "-" ? -1 : 1;
        hasNumber = true;
        if (tokens[at] === ":") [zoneHours, zoneMinutes] = [number, undefined];
        else if (digits === "" || digits.length > 4) return NaN;
        else [zoneHours, zoneMinutes] = digits.length > 2 ? [Math.floor(number / 100), number % 100] : [number, 0];
      } else if ((isSign(token) || token === ")") && hasNumber) {
        return NaN;
      }
    }

    if (date.length === 0) return NaN;
    if (halfDay !== undefined) {
      if (time[0] > 12) return NaN;
      time[0] = (time[0] % 12) + halfDay;
    }
    const [first, second = 1, third = 1] = date;
    let [year, month, day] = isDay(first) ? [third, first, second] : [first, second, third];
    if (monthName) [year, month, day] = isDay(first) ? [second, monthName, first] : [first, monthName, second];
    if (year >= 0 && year <= 99) year += year < 50 ? 2000 : 1900;
    return compose(year, month, day, time, (sign ?? 0) * ((zoneHours ?? 0) * 60 + (zoneMinutes ?? 0)));
  }

  // A sort reads each date many times. Times are kept, up to a number, until the script next waits or ends.
  const MOST_KEPT = 2 ** 17;
  const known = new Map();

  function parse(text) {
    let time = known.get(text);
    if (time !== undefined) return time;
    if (known.size === 0) queueMicrotask(() => known.clear());
    time =
      exec(USUAL, text) === null ? parseAnyText(text) : parseInEngine(text[10] === " " ? text.replace(" ", "T") : text);
    if (known.size < MOST_KEPT) known.set(text, time);
    return time;
  }

  return { parse };
}
