"""Pictures of a run: learning curves, errors and what the model relies on."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neuroforest.reports.pictures.drawing import draw_counts, largest, shortened
from neuroforest.training.trainer import best_epoch

MOST_CLASSES_DRAWN = 40
MOST_COLUMNS_DRAWN = 25


def learning_curves(history: list[dict[str, float]], error: str = "squared error") -> Figure:
    titles = {
        "loss": "Training loss",
        "validation_error": "Validation " + error.replace("_", " "),
        "validation_accuracy": "Validation accuracy",
    }
    names = [name for name in titles if name in history[0]]
    figure = Figure(figsize=(4 * len(names) + 0.5, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names):
        axes.plot(range(1, len(history) + 1), [entry[name] for entry in history], marker=".", markersize=3)
        axes.axvline(best_epoch(history), color="grey", linestyle=":", label="epoch kept")
        axes.set(title=titles[name], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure


def confusion_matrix(predicted: np.ndarray, y: np.ndarray, classes: list[str]) -> Figure:
    totals = np.bincount(y, minlength=len(classes))
    shown = largest(totals, MOST_CLASSES_DRAWN)
    counts = np.array([np.bincount(predicted[y == label], minlength=len(classes))[shown] for label in shown])
    shares = counts / totals[shown, None].clip(min=1)
    names = [shortened(classes[index]) for index in shown]
    side = 4 + 0.25 * len(shown)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(draw_counts(axes, counts, shares, names), label="share of the true class", shrink=0.7)
    axes.set_yticks(range(len(shown)), names)
    subset = f" of the {len(shown)} commonest classes" if len(shown) < len(classes) else ""
    axes.set(title=f"Held-out rows{subset}", xlabel="predicted", ylabel="true")
    return figure


def residuals(predicted: np.ndarray, actual: np.ndarray, target: str) -> Figure:
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    against, errors, spread = figure.subplots(1, 3)
    shown = slice(None, None, len(actual) // 5000 + 1)
    against.scatter(predicted[shown], actual[shown], s=8, alpha=0.4)
    against.axline((actual[0], actual[0]), slope=1, color="grey", linestyle=":")
    against.set(title="Held-out rows", xlabel="predicted", ylabel=f"true {shortened(target)}")
    errors.scatter(predicted[shown], (actual - predicted)[shown], s=8, alpha=0.4)
    errors.axhline(0, color="grey", linestyle=":")
    errors.set(title="Residuals", xlabel="predicted", ylabel="true - predicted")
    spread.hist(actual - predicted, bins=30)
    spread.set(title="Spread of the residuals", xlabel="true - predicted", ylabel="rows")
    return figure


def column_importance(importance: np.ndarray, names: list[str]) -> Figure:
    shown = np.argsort(-importance, kind="stable")[:MOST_COLUMNS_DRAWN][::-1]
    figure = Figure(figsize=(7, 1.4 + 0.25 * len(shown)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(shown)), importance[shown], tick_label=[shortened(names[index]) for index in shown])
    subset = f" (top {len(shown)} of {len(names)})" if len(shown) < len(names) else ""
    axes.set(title=f"Importance of each column{subset}", xlabel="part of the explanations' mean size")
    return figure


def region_importance(importance: np.ndarray, sizes: list[int]) -> Figure:
    """`sizes` is a signal's length, or an image's height and width."""
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    label = "rise in error when shuffled"
    if len(sizes) == 1:
        axes.stairs(importance, np.linspace(0, sizes[0], len(importance) + 1), fill=True)
        axes.set(title="Importance of each stretch of the signal", xlabel="sample", ylabel=label)
    else:
        figure.colorbar(axes.imshow(importance, cmap="magma", extent=(0, sizes[1], sizes[0], 0)), label=label)
        axes.set(title="Importance of each part of the image")
    return figure
