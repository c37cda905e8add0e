// The globals as they were at boot, for files that load later. By then a script may have declared an `escape` or a
// `Set` of its own.
(host) => {
  const originals = { __proto__: null };
  for (const name of Object.getOwnPropertyNames(globalThis)) originals[name] = globalThis[name];
  return originals;
}
