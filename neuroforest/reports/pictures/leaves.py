"""A picture of how a hard tree shares each class among its leaves."""

import numpy as np
from matplotlib.figure import Figure

from neuroforest.reports.metrics import leaf_metrics
from neuroforest.reports.pictures.charts import shortened

MOST_DRAWN = 32  # leaves, and classes


def leaf_picture(table: np.ndarray, classes: list[str]) -> Figure:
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
