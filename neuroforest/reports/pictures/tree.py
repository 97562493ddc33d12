"""A tree drawn with its traffic."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from neuroforest.backends.shapes import depth_of
from neuroforest.reports.pictures.drawing import largest, shortened

MOST_LEVELS = 4
MOST_COLOURS = 19
NODE_WIDTH, NODE_HEIGHT = 0.84, 0.16


def tree_traffic(reach: np.ndarray, targets: np.ndarray, classes: list[str] | None, splits: list[str]) -> Figure:
    """`reach` is [rows, leaves]. `targets` are indices into `classes`, or values. `splits` label the nodes.

    Branches are as wide as their share of the rows; each node shows its mix of classes, or its mean value.
    """
    depth = depth_of(reach.shape[1])
    levels = min(depth, MOST_LEVELS)
    width = 2**levels
    figure = Figure(figsize=(max(8, 0.95 * width + 1), 1.55 * levels + 1.6), layout="constrained")
    axes = figure.subplots()
    if classes is not None:
        members, colours, legend = _colour_classes(targets, classes)
        figure.legend(handles=legend, loc="outside lower center", ncols=min(10, width + 2), frameon=False)

    for level in range(levels + 1):
        span = width / 2**level
        for index, arrived in enumerate(reach.reshape(len(reach), 2**level, -1).sum(axis=2).T):
            x, share = (index + 0.5) * span, arrived.mean()
            if level:
                parent = (index // 2 * 2 + 1) * span
                style = {"linewidth": 0.4 + 22 * share, "color": "0.8", "solid_capstyle": "butt", "zorder": 0}
                axes.plot([parent, x], [1 - level, -level], **style)
            caption = f"{share:.0%}" if share >= 0.01 else "<1%" if share else "0%"
            if share and classes is not None:
                _draw_mix(axes, x, -level, arrived @ members / arrived.sum(), colours)
            elif share:
                mean = f"{arrived @ targets / arrived.sum():.4g}"
                box = {"boxstyle": "round,pad=0.25", "facecolor": "#dbe9f6", "edgecolor": "0.5"}
                axes.text(x, -level, mean, ha="center", va="center", fontsize=9, bbox=box)
            _label(axes, x, -level + 0.11, caption, "bottom", 9)
            if splits and level < levels:
                _label(axes, x, -level - 0.12, splits[2**level - 1 + index], "top", 7.5)

    top = f" (top {levels} of {depth} levels)" if levels < depth else ""
    shown = "mean targets" if classes is None else "classes"
    key = "\nUnder each split, the weights of its two main inputs: + sends rows left" if splits else ""
    axes.set_title(f"One tree{top}: shares of the held-out rows, and their {shown}{key}", fontsize=11)
    axes.set(xlim=(0, width), ylim=(-levels - 0.25, 0.35))
    axes.set_axis_off()
    return figure


def split_labels(weights: np.ndarray, deviations: np.ndarray, features: list[str]) -> list[str]:
    """The two features that sway each drawn node most. `weights` is [nodes, features]."""
    return [
        "\n".join(f"{node[i]:+.1f} {shortened(features[i], 24)}" for i in np.argsort(-np.abs(node) * deviations)[:2])
        for node in weights[: 2**MOST_LEVELS - 1]
    ]


def _colour_classes(y: np.ndarray, classes: list[str]) -> tuple[np.ndarray, list, list[Patch]]:
    """Which colour each row has [rows, colours], the colours, and their legend. Rare classes share one."""
    common = largest(np.bincount(y, minlength=len(classes)), MOST_COLOURS)
    members, names = y[:, None] == common, [shortened(classes[index], 18) for index in common]
    colours = [colormaps["tab20"](index) for index in [*range(0, 20, 2), 1, 3, 5, 7, 9, 11, 13, 17, 19]]
    colours = colours[: len(common)]
    if len(common) < len(classes):
        members = np.column_stack([members, ~members.any(axis=1)])
        names, colours = [*names, "others"], [*colours, colormaps["tab20"](15)]
    return members, colours, [Patch(color=colour, label=name) for colour, name in zip(colours, names)]


def _draw_mix(axes: Axes, x: float, y: float, mix: np.ndarray, colours: list) -> None:
    edges = x + NODE_WIDTH * (np.cumsum(mix) - mix - 0.5)
    axes.broken_barh(list(zip(edges, NODE_WIDTH * mix)), (y - NODE_HEIGHT / 2, NODE_HEIGHT), facecolors=colours)


def _label(axes: Axes, x: float, y: float, text: str, side: str, size: float) -> None:
    box = {"facecolor": "white", "alpha": 0.8, "edgecolor": "none", "pad": 1}
    axes.text(x, y, text, ha="center", va=side, fontsize=size, bbox=box)
