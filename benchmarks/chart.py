"""Draws the speed chart: `python -m benchmarks.chart RESULTS.json docs/speed.svg`, from --benchmark-json output."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import table
from benchmarks.shapes import NODE, SHAPES

RIVALS = {
    "compiled": ("torch.compile", "#1b7f5c"),
    "jax": ("jax.jit", "#3b6fb6"),
    "looped": ("jax.jit, looping over blocks", "#9db9e0"),
}
GROUP_HEIGHT = 0.8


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


def draw(rows: dict[str, table.Row], hardware: str) -> Figure:
    timed = [kind for kind in RIVALS if any(row.speedup(kind) for row in rows.values())]
    figure = Figure(figsize=(9, 1.2 + len(rows) * (0.25 + 0.15 * len(timed))), layout="constrained")
    axes = figure.subplots()
    height = GROUP_HEIGHT / len(timed)
    for place, kind in enumerate(timed):
        offset = (GROUP_HEIGHT - height) / 2 - place * height
        found = {index + offset: speedup for index, row in enumerate(rows.values()) if (speedup := row.speedup(kind))}
        name, colour = RIVALS[kind]
        leads = [speedup - 1 for speedup in found.values()]
        drawn = axes.barh(list(found), leads, height, left=1, color=colour, label=f"beside {name}")
        axes.bar_label(drawn, [f"{speedup:.1f}x" for speedup in found.values()], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.08)
    axes.set_yticks(range(len(rows)), [caption(name) for name in rows])
    axes.set_xlabel("times as fast as each rival's best form (logarithmic)")
    axes.set_title(f"One training step, {hardware}", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.legend(loc="lower right", frameon=False)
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
