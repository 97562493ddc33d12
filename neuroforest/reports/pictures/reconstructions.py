"""A picture of rows beside what an autoencoder makes of them."""

from collections.abc import Callable

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from neuroforest.training.data import Rows

_MOST_CLASSES = 10


def draw_reconstructions(reconstruct: Callable[[Tensor], Tensor], rows: Rows, classes: list[str]) -> Figure:
    """The first row of each of the first classes."""
    labels, first_rows = np.unique(rows.y.cpu().numpy(), return_index=True)
    x = rows.batch(torch.from_numpy(first_rows[:_MOST_CLASSES])).x
    titles = [classes[label] for label in labels[:_MOST_CLASSES]]
    draw = _draw_images if x.dim() == 4 else _draw_curves
    return draw(x.cpu().numpy(), reconstruct(x).cpu().numpy(), titles)


def _draw_images(images: np.ndarray, rebuilt: np.ndarray, titles: list[str]) -> Figure:
    figure = Figure(figsize=(1.2 * len(titles) + 0.5, 2.9), layout="constrained")
    grid = figure.subplots(2, len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for line, name, batch in zip(grid, ("input", "reconstruction"), (images, rebuilt)):
        line[0].set_ylabel(name)
        for axes, image in zip(line, batch.clip(0, 1)):
            axes.imshow(image.transpose(1, 2, 0) if len(image) == 3 else image[0], cmap="gray", vmin=0, vmax=1)
    for axes, title in zip(grid[0], titles):
        axes.set_title(title, parse_math=False)
    return figure


def _draw_curves(rows: np.ndarray, rebuilt: np.ndarray, titles: list[str]) -> Figure:
    """A table's columns, or a signal's first channel."""
    figure = Figure(figsize=(8, 1.2 * len(titles) + 0.5), layout="constrained")
    column = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    for name, batch in (("input", rows), ("reconstruction", rebuilt)):
        for axes, curve in zip(column, batch[:, 0] if batch.ndim == 3 else batch):
            axes.plot(curve, label=name, linewidth=1)
    for axes, title in zip(column, titles):
        axes.set_title(title, loc="left", parse_math=False)
    figure.legend(handles=column[0].lines, loc="outside upper right", ncols=2)
    return figure
