"""How wide each split's sigmoid is, and where its middle lies, from the rows that it will meet."""

import numpy as np

# A row that lies this many widths from a split, counted in rows, gets a logit of at least as much. The nearest alone
# would blur a whole cluster behind a gap, and the widest alone a dense stretch beside a long tail.
REACHES = np.array([-8, -4, -2, -1, 1, 2, 4, 8])
# A threshold moves away from the nearest row until that row has this logit, or until it lies midway between two rows.
DECIDED = 16


def soft_splits(
    rows: np.ndarray, feature: np.ndarray, threshold: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each split's new threshold, and its spread: 1 / sharpness, or 0 where it must stay hard. No row changes sides."""
    threshold, spread = threshold.copy(), np.zeros_like(threshold)
    limits = np.finfo(rows.dtype)
    # Splits at the end of the number line only tell gaps from values.
    (usable,) = np.nonzero(np.abs(threshold) < limits.max / 2)
    usable = usable[feature[usable].argsort(kind="stable")]
    columns, starts = np.unique(feature[usable], return_index=True)
    for column, splits in zip(columns, np.split(usable, starts[1:])):
        values, counts = np.unique(rows[np.abs(rows[:, column]) < limits.max / 4, column], return_counts=True)
        if len(values) > 1:
            threshold[splits], spread[splits] = _on_column(values, counts / counts.sum(), threshold[splits], width)
    return threshold, spread


def _on_column(
    distinct: np.ndarray, shares: np.ndarray, threshold: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    values = distinct.astype(np.float64)
    padded = np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])
    borders, border_ranks = (padded[:-1] + padded[1:]) / 2, np.concatenate([[0], shares.cumsum()])
    # The quantile function runs through each value at the middle of its ties, and through the borders between values.
    places = np.arange(1, len(borders))
    ranks = np.insert(border_ranks, places, border_ranks[1:] - shares / 2)
    quantiles = np.insert(borders, places, values)

    gap = np.searchsorted(values, threshold, side="right")
    below = np.where(gap > 0, padded[gap], -np.inf)
    above = np.where(gap < len(values), padded[gap + 1], np.inf)
    middle = np.where(gap == 0, np.minimum(borders[0], threshold), borders[gap])
    middle = np.where(gap == len(values), np.maximum(middle, threshold), middle)

    rank = border_ranks[gap, None]
    reached = np.clip(rank + REACHES * width, 0, border_ranks[-1])
    logits, distances = np.abs(reached - rank) / width, np.abs(np.interp(reached, ranks, quantiles) - middle[:, None])
    spread = np.divide(distances, logits, out=np.full_like(distances, np.inf), where=logits > 0).min(1)

    limits = np.finfo(distinct.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        margin = DECIDED * spread + limits.eps * np.abs(threshold)  # which rounding cannot take away
        moved = np.clip(threshold, np.fmin(below + margin, middle), np.fmax(above - margin, middle))
        moved = moved.astype(distinct.dtype)
    moved = np.where(moved < above, moved, np.nextafter(moved, -np.inf)).astype(np.float64)
    # Between neighbouring floats there is no room for a threshold, and the ties on it would be cut in half.
    cramped = (moved <= below) & (middle - below > spread)
    hard = cramped | ~(spread > limits.tiny / limits.eps) | ~(spread < limits.max)
    return np.where(hard, threshold, moved), np.where(hard, 0, spread)
