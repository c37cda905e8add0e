// A list box that draws only the rows in view, so that its length does not matter.

import { arrange, fill, h } from "./dom.js";

const SPARE_ROWS = 6;
let lists = 0;

/** Arrow keys move, and Enter or a click opens. `options.moved` is told of each move. */
export function virtualList({ label, rowHeight, draw, open, moved, key = (item) => item }) {
  const id = `list-${lists++}`;
  const space = h(".rows");
  const attributes = { role: "listbox", tabindex: 0, "aria-label": label };
  const element = h(".list", { ...attributes, onscroll: () => paint(false), onkeydown }, space);
  let rows = new Map();
  let items = [];
  let active = -1;
  const resizing = new ResizeObserver(() => paint(false));
  resizing.observe(element);

  function paint(redraw) {
    const first = Math.max(Math.floor(element.scrollTop / rowHeight) - SPARE_ROWS, 0);
    const last = Math.min(Math.ceil((element.scrollTop + element.clientHeight) / rowHeight) + SPARE_ROWS, items.length);
    const shown = new Map();
    for (let index = first; index < last; index++) {
      // A row outlasts its content, so that a click is not lost to an update in the middle of it.
      const row = rows.get(index) ?? newRow(index);
      if (redraw || !rows.has(index)) fill(row, draw(items[index]));
      row.ariaSelected = String(index === active);
      row.ariaSetSize = items.length;
      shown.set(index, row);
    }
    rows = shown;
    arrange(space, [...rows.values()]);
    if (rows.has(active)) element.setAttribute("aria-activedescendant", `${id}-${active}`);
    else element.removeAttribute("aria-activedescendant");
  }

  function newRow(index) {
    const style = { top: `${index * rowHeight}px`, height: `${rowHeight}px` };
    const onclick = () => {
      moveTo(index);
      open(items[index]);
    };
    return h(".row", { id: `${id}-${index}`, role: "option", "aria-posinset": index + 1, style, onclick });
  }

  function moveTo(index) {
    active = Math.max(Math.min(index, items.length - 1), 0);
    const top = active * rowHeight;
    element.scrollTop = Math.min(Math.max(element.scrollTop, top + rowHeight - element.clientHeight), top);
    paint(false);
  }

  function onkeydown(event) {
    if (!items.length || event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.floor(element.clientHeight / rowHeight);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    if (Object.hasOwn(steps, event.key)) {
      moveTo(active + steps[event.key]);
      moved?.(items[active]);
    } else if (event.key === "Enter" || event.key === " ") {
      moveTo(active);
      open(items[active]);
    } else return;
    event.preventDefault();
  }

  return {
    element,
    /** The active row stays with its item, unless `wantedKey` names another, which is scrolled into view. */
    show(newItems, wantedKey) {
      const activeKey = wantedKey ?? (active in items ? key(items[active]) : undefined);
      items = newItems;
      active = activeKey === undefined ? -1 : items.findIndex((item) => key(item) === activeKey);
      space.style.height = `${items.length * rowHeight}px`;
      paint(true);
      if (wantedKey != null && active >= 0) moveTo(active);
    },
  };
}
