"""What a hard tree's leaves say about the classes, from a table of row counts [leaves, classes]."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DRAWN = 32  # leaves, and classes


def leaf_metrics(table: np.ndarray) -> dict[str, Any]:
    joint = table / table.sum()
    shares, seen = joint.sum(axis=1), joint > 0
    if_independent = np.outer(shares, joint.sum(axis=0))
    return {
        "leaf_label_information": max(0.0, float(joint[seen] @ np.log(joint[seen] / if_independent[seen]))),  # nats
        "cohesion": float(table.max(axis=0).sum() / table.sum()),  # rows that reach their class's main leaf
        "empty_leaves": int((shares == 0).sum()),
        "leaf_shares": shares.tolist(),
        "leaf_by_class": table.tolist(),
    }


def leaf_picture(table: np.ndarray, classes: list[str]) -> Figure:
    from matplotlib.figure import Figure  # slow to import, and prediction does not need it

    from neuroforest.training.pictures.charts import shortened

    leaves, labels = (np.sort(np.argsort(-table.sum(axis), kind="stable")[:MOST_DRAWN]) for axis in (1, 0))
    shown = np.ix_(leaves, labels)
    of_class = (table / table.sum(axis=0).clip(min=1))[shown]
    metrics = leaf_metrics(table)

    figure = Figure(figsize=(4 + 0.45 * len(labels), 2.2 + 0.35 * len(leaves)), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(of_class, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="share of the class")
    for (row, column), count in np.ndenumerate(table[shown]):
        if count:
            colour = "white" if of_class[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=8)
    names = [shortened(classes[label]) for label in labels]
    slanted = max(map(len, names)) > 3
    axes.set_xticks(range(len(labels)), names, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    axes.set_yticks(range(len(leaves)), [f"{leaf} ({metrics['leaf_shares'][leaf]:.0%})" for leaf in leaves])
    subset = "" if of_class.shape == table.shape else f"\n(the {MOST_DRAWN} largest leaves and classes)"
    title = f"Held-out rows by leaf: {metrics['leaf_label_information']:.2f} nats{subset}"
    axes.set(title=title, xlabel="class", ylabel="leaf (share of the rows)")
    return figure
