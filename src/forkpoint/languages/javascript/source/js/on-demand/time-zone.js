// Time zones: the offset from UTC at any moment, and the name that a locale has for it.
(host) => {
  const { Date, Math, RangeError, String } = host.load("intrinsics");
  const { ask, branchesOf, remembered } = host.load("locale");

  const IS_UTC = /^Etc\/(?:UTC|GMT)$/;
  const NO_NAME = "∅∅∅";
  const UTC = { id: "Etc/UTC", name: "UTC", stateAt: () => [0, false], standard: 0 };

  function secondsOf(text) {
    const [hours, minutes = 0, seconds = 0] = text.replace(/^[+-]/, "").split(":");
    return (hours * 3600 + minutes * 60 + +seconds) * (text[0] === "-" ? -1 : 1);
  }

  /** "M3.2.0/2" is 2:00 on Sunday (0) in week 2 of month 3. Week 5 is the last. Returns local seconds, by year. */
  function changeOf(text) {
    const [, month, week, weekday, time = "2"] = /^M(\d+)\.(\d)\.(\d)(?:\/(.+))?$/.exec(text);
    return (year) => {
      const first = Date.UTC(year, week === "5" ? month : month - 1, week === "5" ? -6 : week * 7 - 6);
      return first / 1000 + ((weekday - new Date(first).getUTCDay() + 7) % 7) * 86400 + secondsOf(time);
    };
  }

  /** A POSIX rule, such as "EST5EDT,M3.2.0,M11.1.0", whose offsets count westwards. */
  function ruleOf(text) {
    const [names, ...changes] = text.split(",");
    const [, usualText, otherText] = names.split(/<.*?>|[A-Za-z]+/);
    const usual = 0 - secondsOf(usualText);
    if (changes.length === 0) return { standard: usual, stateAt: () => [usual, false] };
    const other = otherText ? 0 - secondsOf(otherText) : usual + 3600;
    const [begins, ends] = changes.map(changeOf);
    function stateAt(seconds) {
      const year = new Date(seconds * 1000).getUTCFullYear();
      const [from, to] = [begins(year) - usual, ends(year) - other];
      const isOther = from < to ? seconds >= from && seconds < to : seconds >= from || seconds < to;
      // Ireland's rule has winter for the exception. CLDR's names always go with the clocks that are ahead.
      return [isOther ? other : usual, isOther === other > usual];
    }
    return { standard: Math.min(usual, other), stateAt };
  }

  /** `stateAt(seconds)` gives [seconds east of UTC, is summer time]. */
  const zoneNamed = remembered((lowerCase) => {
    const found = lowerCase === "utc" ? UTC : ask("zone", lowerCase);
    if (found === UTC || IS_UTC.test(found?.id)) return UTC;
    if (found === null) return undefined;
    const { id, group, changes, states } = found;
    const rule = ruleOf(found.rule);
    function stateAt(seconds) {
      if (!(seconds < changes.at(-1))) return rule.stateAt(seconds);
      let low = 0;
      for (let high = changes.length; low < high;) {
        const middle = (low + high) >> 1;
        if (changes[middle] <= seconds) low = middle + 1;
        else high = middle;
      }
      const [offset, isSummer] = states[low];
      return [offset, id === "Europe/Dublin" ? offset > 0 : isSummer];
    }
    return { id, name: id, group, stateAt, standard: rule.standard };
  });

  function findZone(value) {
    const zone = zoneNamed(String(value).toLowerCase());
    if (zone) return zone;
    throw new RangeError(
      `Invalid time zone specified: ${value}. Use an IANA name, such as "America/New_York" or "UTC".`,
    );
  }

  /** A function from a time and the zone's state to text. `style` is the option timeZoneName. */
  function namer(zone, locale, style) {
    const width = style.startsWith("long") ? "long" : "short";
    const paths = [`time_zones ${zone.id} ${width}`, `meta_zones ${zone.group} ${width}`, "zone_formats"];
    paths.push(`group_offsets ${zone.group}`, `meta_zones GMT ${width} standard`);
    const [own, shared, { gmt, marks }, groupOffset, greenwich] = branchesOf(locale, ...paths);
    const standard = groupOffset ?? zone.standard;
    const [minus, separator] = marks;
    const pad = (number) => String(number).padStart(2, "0");

    function offsetText(offset) {
      const size = Math.abs(offset);
      const [hours, minutes, seconds] = [Math.floor(size / 3600), Math.floor(size / 60) % 60, size % 60];
      let text = width === "long" ? pad(hours) : String(hours);
      if (width === "long" || minutes || seconds) text += separator + pad(minutes);
      if (seconds) text += separator + pad(seconds);
      return gmt.replace("%s", (offset < 0 ? minus : "+") + text);
    }

    return (time, [offset, isSummer]) => {
      if (style.endsWith("Offset")) return offsetText(offset);
      const ahead = offset - standard;
      const kind = isSummer || (ahead > 0 && offset === zone.standard) ? "daylight" : "standard";
      // The data has only the group that a zone is in today. At another offset, it was in another.
      const isInGroup = time >= 0 && (kind === "daylight" ? ahead > 0 && ahead <= 3600 : ahead === 0);
      const name = own?.[kind] ?? (isInGroup && (shared?.[kind] ?? (offset === 0 && greenwich)));
      return name && name !== NO_NAME ? name : offsetText(offset);
    };
  }

  return { UTC, findZone, namer };
}
