"""How many times faster or slower we are than each peer, as bars on a logarithmic scale."""

from matplotlib.figure import Figure

from benchmarks.measure import compare

WINS, LOSES = "#2a7ab9", "#d0682f"


def draw(rows, path):
    rows = [row for row in rows if row.theirs and row.unit == "ms" and row.peer != "no store"][::-1]
    gains = [row.theirs / row.ours for row in rows]
    figure = Figure(figsize=(10, 0.5 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    colours = [WINS if gain >= 1 else LOSES for gain in gains]
    axes.barh(range(len(rows)), [gain - 1 for gain in gains], left=1, height=0.6, color=colours)
    labels = [f"{row.work}\nbeside {row.peer}".replace("`", "") for row in rows]
    axes.set_yticks(range(len(rows)), labels, fontsize=9)
    for at, (row, gain) in enumerate(zip(rows, gains, strict=True)):
        axes.text(max(gain, 1) * 1.15, at, compare(1 / gain, row.unit), va="center", fontsize=9)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(min(*gains, 1) / 2, max(gains) * 12)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}×")
    axes.set_xlabel("forkpoint's speed relative to the peer")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    figure.savefig(path, dpi=100, metadata={"Software": None})
