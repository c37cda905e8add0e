// The text of console.table: a Markdown table, which costs a model fewer tokens than Node's padded boxes.
(host) => {
  const { Array, ArrayBuffer, Date, JSON, Map, Object, Set, String, Symbol, TypeError } = host.load("intrinsics");
  const { inspect } = host.load("inspect");

  const CELL_ROOM = 400;
  const NOTE_ROOM = 60;
  const MOST_COLUMNS = 100;
  const VALUES = Symbol("the column for rows that are not objects");

  const escapeCell = (text) => text.replaceAll("|", "\\|").replace(/\r?\n/g, "\\n");
  const line = (cells) => `| ${cells.map(escapeCell).join(" | ")} |`;

  function cell(value) {
    return typeof value === "string" && value.length <= CELL_ROOM ? JSON.stringify(value) : inspect(value, CELL_ROOM);
  }

  /** The number of rows, and an iterator of [label, row]. */
  function rowsOf(data) {
    if (data instanceof Map) return [data.size, data.entries().map(([Key, Values], index) => [index, { Key, Values }])];
    if (data instanceof Set) return [data.size, data.values().map((Values, index) => [index, { Values }])];
    if (Array.isArray(data) || ArrayBuffer.isView(data)) return [data.length, Array.prototype.entries.call(data)];
    const keys = Object.keys(data);
    return [keys.length, keys.values().map((key) => [key, data[key]])];
  }

  function table(data, chosen, room) {
    if (chosen !== undefined && !Array.isArray(chosen))
      throw new TypeError("The columns of console.table must be an array.");
    const [count, rows] = rowsOf(data);
    const wanted = chosen?.map(String);
    const columns = new Set(wanted);
    const shown = [];
    let size = 0;
    for (const [label, row] of rows) {
      const cells = new Map();
      if (typeof row !== "object" || row === null || row instanceof Date) cells.set(VALUES, cell(row));
      else {
        const keys = wanted ?? Object.keys(row);
        // So wide a table says less than the value itself does.
        if (keys.length > MOST_COLUMNS) return inspect(data, room);
        for (const key of keys) if (Object.hasOwn(row, key)) cells.set(key, cell(row[key]));
      }
      for (const [key, text] of cells) {
        columns.add(key);
        size += text.length;
      }
      shown.push([inspect(label, CELL_ROOM), cells]);
      size += 3 * columns.size + 5;
      if (size > room) break;
    }

    const titles = ["(index)", ...Array.from(columns, (key) => (key === VALUES ? "Values" : inspect(key, CELL_ROOM)))];
    let text = `${line(titles)}\n${line(titles.map(() => "---"))}`;
    for (const [index, [label, cells]] of shown.entries()) {
      const next = `\n${line([label, ...Array.from(columns, (key) => cells.get(key) ?? "")])}`;
      const left = count - index;
      if (text.length + next.length + (left > 1 ? NOTE_ROOM : 0) > room) {
        return `${text}\n... ${left} more row${left === 1 ? "" : "s"}, see .slice(${index})`;
      }
      text += next;
    }
    return text;
  }

  return { table };
}
