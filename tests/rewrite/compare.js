// Reads [[source, rewritten], ...] and prints what each does in a fresh context: as a script, and rewritten.
const vm = require("node:vm");

const show = (value) => (typeof value === "function" ? `function ${value.name} ${call(value)}` : String(value));
const call = (fn) => (String(fn).startsWith("class") ? "" : fn());

async function observe(names, run) {
  const log = [];
  // A context made by `vm` keeps its globals behind interceptors, which misreport some properties.
  const context = vm.createContext(vm.constants?.DONT_CONTEXTIFY);
  context.log = (value) => log.push(show(value));
  let result;
  try {
    result = show(await run(context));
  } catch (error) {
    result = `threw ${error.name ?? error}`;
  }
  const globals = names.map((name) => show(vm.runInContext(`try { ${name} } catch { "missing" }`, context)));
  return { result, log, globals };
}

(async () => {
  const { names, programs } = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
  const outcomes = [];
  for (const [source, rewritten] of programs) {
    outcomes.push([
      await observe(names, (context) => vm.runInContext(source, context)),
      await observe(names, (context) => vm.runInContext(`(0, eval)(${JSON.stringify(rewritten)})[0]()`, context)),
    ]);
  }
  console.log(JSON.stringify(outcomes));
})();
