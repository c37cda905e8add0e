// Finds the comments that admit to unfinished work, and proposes a report on the files that have most.
const MARKER = /(?:#|\/\/|\/\*|--)[ \t]*(?:TODO|FIXME|XXX|HACK)\b.*/g;

const paths = await tools.listFiles();
const files = await Promise.all(paths.map(async (path) => {
  try {
    const text = await tools.readFile({ path });
    const lines = text.split("\n").length - (text === "" || text.endsWith("\n") ? 1 : 0);
    return { path, lines, notes: text.match(MARKER) ?? [] };
  } catch {
    return { path, lines: 0, notes: [], unreadable: true };
  }
}));

const sum = (measure) => files.reduce((total, file) => total + measure(file), 0);
const totals = {
  files: sum((file) => (file.unreadable ? 0 : 1)),
  unreadable: sum((file) => (file.unreadable ? 1 : 0)),
  lines: sum((file) => file.lines),
  notes: sum((file) => file.notes.length),
};

const rankings = {
  count: (file) => file.notes.length,
  density: (file) => file.notes.length / file.lines,
};

// Each report needs approval. If a person turns one down, the script offers the next.
async function propose() {
  for (const [ranking, score] of Object.entries(rankings)) {
    const top = files.filter((file) => file.notes.length).sort((a, b) => score(b) - score(a)).slice(0, 20);
    const sections = top.map((file) => `${file.path} (${file.lines} lines)\n    ${file.notes.join("\n    ")}`);
    try {
      const text = [`Unfinished work, ranked by ${ranking}`, ...sections].join("\n\n") + "\n";
      return { ranking, top, report: await tools.writeReport({ ranking, text }) };
    } catch (error) {
      if (error.name !== "RejectedError") throw error;
    }
  }
}

({ ...totals, ...(await propose()) });
