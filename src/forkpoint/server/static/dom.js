// Builds elements. Strings only ever become text nodes, and the page's policy forbids the other ways in.

/** `h("button.primary", {onclick}, "Approve")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) setAttributes(element, children.shift());
  return fill(element, children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  return fill(element, children);
}

export function fill(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) content.append(child);
  element.replaceChildren(content);
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
}

/** A part of the page that is redrawn only when its key changes, so that focus and selections survive. */
export function region(selector) {
  const element = h(selector);
  let shown;
  return {
    element,
    show(key, draw) {
      const text = JSON.stringify(key);
      if (text !== shown) fill(element, draw());
      shown = text;
    },
  };
}

/** Makes these the children of `parent`, without moving those that are already in place. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

export function toast(message) {
  const element = h(".toast", { onclick: () => element.remove() }, message);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), 10_000);
}

/** A button whose action runs once at a time, and whose failure is shown. */
export function button(selector, label, action) {
  const element = h(`button${selector}`, { type: "button", onclick }, label);
  async function onclick(event) {
    // The second half of a double click may land on another call's button, which has moved into place.
    if (event.detail > 1 || element.ariaDisabled === "true") return;
    element.ariaDisabled = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message);
    } finally {
      element.ariaDisabled = null;
    }
  }
  return element;
}
