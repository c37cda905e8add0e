// Turns any value into one line of text for a model to read.
//
// Like `describe`, this uses only built-ins captured at boot. It keeps its own stack, because overflowing the engine's
// is fatal. Every step writes at least one character, so the limit on characters bounds the time too.
(host) => {
  const { describe, withFreshKeys, showString, showPrimitive, shorten, single, valueEntry, textEntry } =
    host.load("describe");
  const { min, max, floor } = Math;
  const { stringify } = JSON;
  const { Map } = globalThis;
  const unbind = Function.prototype.bind.bind(Function.prototype.call);
  const slice = unbind(String.prototype.slice);
  const mapGet = unbind(Map.prototype.get);
  const mapSet = unbind(Map.prototype.set);

  const SMALLEST_LIMIT = 120;
  const NOTE_ROOM = 72; // The longest note about a cut.
  const SIBLING_ROOM = 200; // Kept for each later entry, so that one huge field does not hide the rest.

  /** The text or the listing for a value. With `mayCut` false, text that is too long is left too long. */
  function open(value, room, mayCut, ancestors, isTop) {
    if (typeof value === "string") {
      return mayCut ? showString(value, room, true) : stringify(slice(value, 0, max(room, 0) + 1));
    }
    if (value === null || (typeof value !== "object" && typeof value !== "function")) return showPrimitive(value);
    if (mapGet(ancestors, value)) return "[Circular]";
    try {
      return describe(value, mayCut ? room : Infinity, isTop);
    } catch {
      return "[Unreadable]";
    }
  }

  function nextEntry(list) {
    try {
      return list.next();
    } catch {
      list.done = list.count;
      return textEntry("", "[Unreadable]");
    }
  }

  /** How much of `room` an entry may take, when `later` entries and perhaps a note follow it. */
  function share(room, later) {
    if (later === 0) return room;
    return room - NOTE_ROOM - min(later * SIBLING_ROOM, max(floor((room - NOTE_ROOM) / 2) - SIBLING_ROOM, 0));
  }

  /** At most `limit` characters. With `mayCut` false, undefined unless the whole value fits. */
  function render(root, limit, mayCut) {
    const ancestors = new Map();
    let text = "";
    let list = single("", "", valueEntry("", root));
    list.end = limit;
    while (list) {
      if (text.length > limit && !mayCut) return undefined;
      if (list.done >= list.count) {
        text += list.close;
        if (list.object) mapSet(ancestors, list.object, false);
        list = list.parent;
        continue;
      }
      const before = list.done;
      const separator = before ? (list.separator ?? ", ") : "";
      const entry = nextEntry(list);
      let room = list.end - text.length - separator.length - entry.label.length;
      if (mayCut) room = share(room, list.count - list.done);
      let shown = entry.text ?? open(entry.value, room, mayCut, ancestors, !list.parent);
      if (mayCut) {
        if (typeof shown === "string" && typeof entry.value !== "string") shown = shorten(shown, room);
        const needed = typeof shown === "string" ? shown.length : shown.open.length + shown.close.length + NOTE_ROOM;
        // A nested listing that could show nothing but its own note is left to this listing's note.
        if (needed + (typeof shown !== "string" && before ? NOTE_ROOM : 0) > room) {
          list.done = before;
          const note = list.rest();
          text += `${separator}...${note ? ` ${note}` : ""}`;
          list.done = list.count;
          if (!list.parent && typeof shown !== "string") return shorten(`${shown.open}...${shown.close}`, limit);
          continue;
        }
      }
      if (typeof shown === "string") {
        text += separator + entry.label + shown;
        continue;
      }
      text += separator + entry.label;
      shown.end = text.length + room - shown.close.length;
      text += shown.open;
      shown.parent = list;
      shown.object = entry.value;
      if (shown.object) mapSet(ancestors, shown.object, true);
      list = shown;
    }
    return mayCut || text.length <= limit ? text : undefined;
  }

  function inspect(value, maxChars) {
    const limit = max(maxChars, SMALLEST_LIMIT);
    if (typeof value === "string") return showString(value, limit, false);
    if (value === null || (typeof value !== "object" && typeof value !== "function")) {
      return shorten(showPrimitive(value), limit);
    }
    return withFreshKeys(() => render(value, limit, false) ?? render(value, limit, true));
  }

  return { inspect };
}
