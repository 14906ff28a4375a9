"""Draw docs/speed.svg from the tables of docs/performance.md that end in a column "Ratio".

python benchmarks/draw_chart.py        (needs matplotlib)
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"
AHEAD, BEHIND = "#2a6fb0", "#c8552b"


def read_ratios():
    """Return each section's title, with the name and ratio of each row of its table."""
    sections = {}
    for section in re.split(r"^## ", (DOCS / "performance.md").read_text(), flags=re.M)[1:]:
        if "| Ratio |" in section:
            rows = re.findall(r"^\| (\S+) \|.*\| ([\d.]+) \|$", section, flags=re.M)
            sections[section.splitlines()[0]] = [(name, float(ratio)) for name, ratio in rows]
    return sections


def main():
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "opweave", "font.size": 9})
    sections = read_ratios()
    heights = [len(rows) + 1 for rows in sections.values()]
    figure, plots = plt.subplots(
        len(sections), figsize=(7, 0.22 * sum(heights) + 2), height_ratios=heights, sharex=True
    )
    for plot, (title, rows) in zip(plots, sections.items(), strict=True):
        names, ratios = zip(*reversed(rows), strict=True)
        colours = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
        bars = plot.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
        plot.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3)
        plot.axvline(1, color="black", linewidth=0.8)
        plot.set_title(title, loc="left", fontweight="bold")
        plot.set_xscale("log", base=2)
        plot.margins(x=0.1)
        plot.spines[["top", "right"]].set_visible(False)
    plots[-1].set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    plots[-1].set_xlabel("The fastest peer's time over opweave's; above 1, opweave is ahead")
    figure.tight_layout()
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
