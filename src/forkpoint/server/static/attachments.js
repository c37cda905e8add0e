// The images and files that a script has sent. They are fetched like all else, since that takes the token.

import { button, notify } from "./acting.js";
import { download, runPath } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { loaded } from "./parts.js";
import { load } from "./state.js";

const IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

export const saveButton = (selector, label, path, filename, prefix) =>
  button(selector, label, () => download(path, filename, prefix).catch((error) => notify(`Download ${filename}.`, "error", error.message)));

export function attachment(run, { id, name, media_type: type, size }) {
  const path = runPath(run.name, `/attachments/${encodeURIComponent(id)}`);
  function show(blob) {
    const onmount = (image) => (image.src = URL.createObjectURL(blob));
    return h("img", { alt: name, onmount, onload: (event) => URL.revokeObjectURL(event.target.src) });
  }
  const image = IMAGES.includes(type) && loaded(load(path, { parse: (blob) => blob }), show);
  return h("figure", { key: id }, image, saveButton(".link", `${name} (${count(size, "byte")})`, path, name));
}
