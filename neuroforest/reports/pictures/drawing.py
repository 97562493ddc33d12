"""What several pictures share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage


def shortened(text: str, most: int = 28) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def largest(counts: np.ndarray, most: int) -> np.ndarray:
    """The places of the `most` largest counts, in their own order."""
    return np.sort(np.argsort(-counts, kind="stable")[:most])


def draw_counts(axes: Axes, counts: np.ndarray, shares: np.ndarray, columns: list[str], **style: Any) -> AxesImage:
    """A table of counts, each shaded by its share."""
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, **style)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=8)
    slanted = max(map(len, columns)) > 3
    axes.set_xticks(range(len(columns)), columns, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    return image
