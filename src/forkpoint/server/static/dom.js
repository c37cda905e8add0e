// Draws the page from a description of it, and changes only the elements that differ from the last one.
// Strings only ever become text nodes, and the page's policy forbids the other ways in.

const PROPERTIES = new Set(["value", "checked", "indeterminate"]);

const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\p{Default_Ignorable_Code_Point}]/gu;
// One of these after a visible character outside ASCII is part of an emoji or a word.
const JOINED = /(?<=[^\0-\x7f\p{Default_Ignorable_Code_Point}])(?:\ufe0f\u200d|[\u200c\u200d\ufe0e\ufe0f])/u;
const JOINED_OR_HIDDEN = new RegExp(`(${JOINED.source})|${HIDDEN.source}`, "gu");

/** Shows characters that would be invisible, or would make text read in another order than it runs. */
function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(JOINED_OR_HIDDEN, (found, joined) => joined ?? found.replace(/[^]/g, escape));
}

/**
 * `h("button.primary", {onclick}, "Approve")`. The attributes may be left out.
 * An element with a `key` is never used for anything with another key. `onmount` is given it once it is in the page.
 */
export function h(selector, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return new Described(selector, attributes, placed(children, "", new Map()));
}

class Described {
  constructor(selector, attributes, children) {
    Object.assign(this, { selector, attributes, children });
  }
}

/** By their keys, or else by their places, so that a child which comes or goes does not displace the others. */
function placed(children, path, found) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) placed(child, `${path}${index}.`, found);
    else if (child instanceof Described) found.set(`${path}${child.attributes.key ?? index} ${child.selector}`, child);
    else if (child || child === 0) found.set(`${path}${index}`, String(child));
  });
  return found;
}

const drawn = new WeakMap();

/** Makes `root` hold `content`. `handled` is called after each event that the content listens to. */
export function render(root, content, handled) {
  const mounted = [];
  const holders = [];
  for (let each = document.activeElement; each; each = each.parentElement) holders.push(each);

  function patch(element, { attributes, children }) {
    const before = drawn.get(element) ?? { attributes: {}, nodes: new Map() };
    const nodes = new Map();
    for (const [key, { node }] of before.nodes) if (!children.has(key)) node.remove();
    let next = element.firstChild;
    for (const [key, child] of children) {
      const old = before.nodes.get(key);
      const node = old?.node ?? create(child);
      if (typeof child !== "string") patch(node, child);
      else if (old?.text !== child) node.data = visible(child);
      if (node === next) next = next.nextSibling;
      else element.insertBefore(node, next);
      nodes.set(key, { node, text: typeof child === "string" && child });
    }
    for (const name of Object.keys({ ...before.attributes, ...attributes })) {
      if (PROPERTIES.has(name) || attributes[name] !== before.attributes[name]) set(element, name, attributes[name]);
    }
    drawn.set(element, { attributes, nodes });
  }

  function create(child) {
    if (typeof child === "string") return document.createTextNode("");
    const [tag, ...classes] = child.selector.split(".");
    const element = document.createElement(tag || "div");
    if (classes.length) element.className = classes.join(" ");
    if (child.attributes.onmount) mounted.push(() => child.attributes.onmount(element));
    return element;
  }

  function set(element, name, value) {
    if (name === "key" || name === "onmount") return;
    if (name.startsWith("on")) element[name] = value ? (event) => void (value(event), handled()) : null;
    else if (name === "style") for (const [property, text] of Object.entries(value)) element.style.setProperty(property, text);
    else if (PROPERTIES.has(name)) element[name] !== value && (element[name] = value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }

  patch(root, h("", content));
  // To what held the lost control and never to another control, so that a second Enter decides nothing.
  if (holders[0] && !holders[0].isConnected) {
    holders.find((each) => each.isConnected && each.matches("[tabindex]"))?.focus({ preventScroll: true });
  }
  for (const mount of mounted) mount();
}
