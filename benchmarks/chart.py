"""Draws the speed chart: `python -m benchmarks.chart RESULTS.json docs/speed.svg`, from --benchmark-json output."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import table
from benchmarks.shapes import NODE, SHAPES

OURS_COLOUR = "#1b7f5c"
BASELINE_COLOUR = "#555555"
LABEL_ROOM = 1.42


def bars(sections: table.Sections) -> dict[str, table.Row]:
    """The training steps of the named forests and of the oblivious one."""
    found = {}
    for title, rows in sections.items():
        if title.startswith("named_shapes") and "step" in title:
            found |= rows
        elif title.startswith("oblivious_forest") and "step" in title:
            found["oblivious"] = next(iter(rows.values()))
    return dict(sorted(found.items(), key=lambda item: item[1].speedup("compiled") or 0))


def caption(name: str) -> str:
    shape = SHAPES.get(name, NODE)
    features = f"{shape.features} features, " if shape.features else ""
    outputs = f"{shape.outputs} output" + "s" * (shape.outputs > 1)
    return f"{name}: {shape.trees} trees of depth {shape.depth}\n{features}{outputs}"


def label(row: table.Row) -> str:
    ours, compiled = (1e3 * (row.get(kind, "seconds") or 0) for kind in ("ours", "compiled"))
    return f"{row.speedup('compiled'):.1f}x  ({ours:,.1f} ms against {compiled:,.1f})"


def draw(rows: dict[str, table.Row], hardware: str) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    axes = figure.subplots()
    speedups = [row.speedup("compiled") or 0 for row in rows.values()]
    drawn = axes.barh([caption(name) for name in rows], speedups, color=OURS_COLOUR, height=0.62)
    axes.bar_label(drawn, [label(row) for row in rows.values()], padding=4, fontsize=9)
    axes.axvline(1, color=BASELINE_COLOUR, linewidth=1, linestyle="--")
    axes.set_xlim(0, max(speedups) * LABEL_ROOM)
    axes.set_xlabel("times as fast as the best form under torch.compile (dashed: equal)")
    axes.set_title(f"One training step, {hardware}", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0, labelsize=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results")
    parser.add_argument("picture")
    parser.add_argument("--hardware", help="for the title; by default, the processor's name")
    options = parser.parse_args()
    hardware = options.hardware or json.loads(Path(options.results).read_text())["machine_info"]["cpu"]["brand_raw"]
    draw(bars(table.read([options.results])), hardware).savefig(options.picture, dpi=150)


if __name__ == "__main__":
    main()
