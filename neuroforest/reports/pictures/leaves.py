"""A picture of how a hard tree shares each class among its leaves."""

import numpy as np
from matplotlib.figure import Figure

from neuroforest.reports.metrics import leaf_metrics
from neuroforest.reports.pictures.drawing import draw_counts, largest, shortened

MOST_DRAWN = 32  # leaves, and classes


def leaf_picture(table: np.ndarray, classes: list[str]) -> Figure:
    leaves, labels = (largest(table.sum(axis), MOST_DRAWN) for axis in (1, 0))
    shown = np.ix_(leaves, labels)
    of_class = (table / table.sum(axis=0).clip(min=1))[shown]
    metrics = leaf_metrics(table)

    figure = Figure(figsize=(4 + 0.45 * len(labels), 2.2 + 0.35 * len(leaves)), layout="constrained")
    axes = figure.subplots()
    names = [shortened(classes[label]) for label in labels]
    figure.colorbar(draw_counts(axes, table[shown], of_class, names, aspect="auto"), label="share of the class")
    axes.set_yticks(range(len(leaves)), [f"{leaf} ({metrics['leaf_shares'][leaf]:.0%})" for leaf in leaves])
    subset = "" if of_class.shape == table.shape else f"\n(the {MOST_DRAWN} largest leaves and classes)"
    title = f"Held-out rows by leaf: {metrics['leaf_label_information']:.2f} nats{subset}"
    axes.set(title=title, xlabel="class", ylabel="leaf (share of the rows)")
    return figure
