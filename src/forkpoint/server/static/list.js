// A list box that draws only the rows in view, so that its length does not matter.

import { h } from "./dom.js";
import { remember } from "./state.js";

const SPARE_ROWS = 8;

/** Arrow keys move, and Enter or a click opens. `id` is unique in the page. */
export function virtualList({ id, label, items, rowHeight, rowsShown, draw, open }) {
  const place = remember(id, { top: 0, active: -1 });
  const top = Math.min(place.top, Math.max(items.length - rowsShown, 0) * rowHeight);
  const first = Math.max(Math.floor(top / rowHeight) - SPARE_ROWS, 0);
  const shown = items.slice(first, first + rowsShown + 2 * SPARE_ROWS);

  function onkeydown(event) {
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: rowsShown, PageUp: -rowsShown, Home: -Infinity, End: Infinity, Enter: 0 };
    if (!items.length || !Object.hasOwn(steps, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    place.active = Math.max(Math.min(place.active + steps[event.key], items.length - 1), 0);
    const [list, at] = [event.currentTarget, place.active * rowHeight];
    place.top = list.scrollTop = Math.min(Math.max(list.scrollTop, at + rowHeight - list.clientHeight), at);
    if (event.key === "Enter") open(items[place.active]);
  }

  function row(item, offset) {
    const index = first + offset;
    const onclick = () => open(items[(place.active = index)]);
    const aria = { role: "option", "aria-selected": String(index === place.active), "aria-posinset": index + 1, "aria-setsize": items.length };
    const style = { top: `${index * rowHeight}px`, height: `${rowHeight}px` };
    return h(".row", { key: index, id: `${id}-${index}`, ...aria, style, onclick }, draw(item));
  }

  const isDrawn = place.active >= first && place.active < first + shown.length;
  const aria = { role: "listbox", "aria-label": label, "aria-activedescendant": isDrawn && `${id}-${place.active}` };
  const onscroll = (event) => (place.top = event.target.scrollTop);
  return h(
    ".list",
    { key: id, ...aria, tabindex: 0, style: { "max-height": `${rowsShown * rowHeight}px` }, onscroll, onkeydown },
    h(".rows", { style: { height: `${items.length * rowHeight}px` } }, shown.map(row)),
  );
}
