"""A table's columns that are no inputs: the target, with the task that it implies, and the weights and groups."""

import numpy as np
import pandas as pd

from neuroforest.reading.tables import Table
from neuroforest.reading.tables.cells import ZERO_DECIMALS
from neuroforest.training.columns import as_numbers, is_gap

MOST_NUMBERED_CLASSES = 30
MOST_GRADES = 10  # so many may thin out towards both ends and still be classes


def read_targets(table: Table, index: int, regression: bool | None) -> tuple[np.ndarray, bool]:
    """Numbers for regression; else labels, which stay text. Either has NaN or None in its gaps."""
    if not regression:
        reader = table.readers[index]
        if regression is None and reader.doubt and not reader.is_text:  # the guess may hang on it
            table.settle(index)
        numbers = _read_numbers(table, index, reader.reading or reader.likeliest)
        is_number = ~np.isnan(numbers)
        if regression is None and not reader.is_text and (reader.sums or reader.is_mostly_values):
            regression = are_quantities(numbers[is_number])
    if regression:
        table.settle(index, required=True, like=table.layout.target if table.layout else None)
        return _read_numbers(table, index), True
    labels = _read_text(table, index)
    if len(pd.unique(numbers[is_number])) > 1 and all(is_gap(word or "") for word in set(labels[~is_number])):
        first: dict[str, str] = {}  # numbered classes: 1.0 is 1, and NA a gap
        same = {text: first.setdefault(ZERO_DECIMALS.sub("", text), text) for text in pd.unique(labels[is_number])}
        labels = np.array(list(map(same.get, labels)), dtype=object)
    return labels, False


def are_quantities(targets: np.ndarray) -> bool:
    """Are these numbers to regress on? A few whole numbers are classes, unless they thin out at both ends."""
    if targets.dtype.kind != "f":
        return False
    values, counts = np.unique(targets, return_counts=True)
    if len(values) <= 2:
        return False
    is_count = len(values) > MOST_GRADES and 5 * max(counts[0], counts[-1]) < counts.max()
    return bool(is_count or len(values) > min(MOST_NUMBERED_CLASSES, len(targets) // 3) or (values % 1).any())


def read_weights(table: Table, index: int) -> np.ndarray:
    table.settle(index, required=True)
    weights = _read_numbers(table, index)
    if not (weights >= 0).all():
        raise ValueError(f"--weight {table.names[index]}: every row needs a finite weight of at least 0")
    return weights


def read_groups(table: Table, index: int) -> tuple[np.ndarray, pd.Index]:
    groups, labels = pd.factorize(_read_text(table, index))
    if (groups < 0).any():
        raise ValueError(f"--group {table.names[index]}: {(groups < 0).sum():,} rows have no group")
    return groups, pd.Index(labels, name=table.names[index])


def last_filled(table: Table, columns: list[int]) -> int:
    """The default target. A separator at the end of every line makes an empty last column: pass over it."""
    for index in reversed(columns):
        if table.readers[index].filled or pd.notna(_read_text(table, index)).any():
            return index
    raise ValueError(f"{table.path} has no column left to be the target")


def _read_text(table: Table, index: int) -> np.ndarray:
    return table.readers[index].text(table.cells[index])


def _read_numbers(table: Table, index: int, reading: str | None = None) -> np.ndarray:
    return as_numbers(table.names[index], pd.Series(table.readers[index].values(table.cells[index], reading)))
