"""A table's columns that are no inputs: the target, with the task that it implies, and the weights and groups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuroforest.reading.tables import Table
from neuroforest.reading.tables.cells import ZERO_DECIMALS
from neuroforest.training.column_kinds import as_numbers
from neuroforest.training.spellings import is_gap

MOST_NUMBERED_CLASSES = 30
MOST_GRADES = 10  # so many may thin out towards both ends and still be classes


def read_targets(table: Table, columns: Sequence[int], regression: bool | None) -> tuple[np.ndarray, bool]:
    """Several are numbers [N, k]. If those are all 0 or 1, they are labels, of which a row may have any."""
    if len(columns) == 1:
        return _read_target(table, columns[0], regression)
    names = table.layout.targets if table.layout else [None] * len(columns)
    targets = np.stack([_read_numbers(table, index, like) for index, like in zip(columns, names)], axis=1)
    are_labels = np.isin(np.nan_to_num(targets), (0, 1)).all()
    if regression is False and not are_labels:
        raise ValueError(f"{table.path}: to classify by several targets, each must hold only 0 and 1")
    return targets, not are_labels if regression is None else regression


def _read_target(table: Table, index: int, regression: bool | None) -> tuple[np.ndarray, bool]:
    """Numbers for regression; else labels, which stay text. Either has NaN or None in its gaps."""
    if not regression:
        reader = table.readers[index]
        if regression is None and reader.doubt and not reader.is_text:  # the guess may hang on it
            table.settle(index)
        numbers = as_numbers(reader.name, pd.Series(reader.values(table.cells[index])))
        is_number = ~np.isnan(numbers)
        if regression is None and not reader.is_text and (reader.sums or reader.is_mostly_values):
            regression = are_quantities(numbers[is_number])
    if regression:
        return _read_numbers(table, index, table.layout.target if table.layout else None), True
    labels = table.text(index)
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
    weights = _read_numbers(table, index)
    if not (weights >= 0).all():
        raise ValueError(f"--weight {table.names[index]}: every row needs a finite weight of at least 0")
    return weights


def read_groups(table: Table, index: int) -> tuple[np.ndarray, pd.Index]:
    groups, labels = pd.factorize(table.text(index))
    if (groups < 0).any():
        raise ValueError(f"--group {table.names[index]}: {(groups < 0).sum():,} rows have no group")
    return groups, pd.Index(labels, name=table.names[index])


def last_filled(table: Table, columns: list[int]) -> int:
    """The default target. A separator at the end of every line makes an empty last column: pass over it."""
    for index in reversed(columns):
        if table.readers[index].filled or pd.notna(table.text(index)).any():
            return index
    raise ValueError(f"{table.path} has no column left to be the target")


def _read_numbers(table: Table, index: int, like: str | None = None) -> np.ndarray:
    table.settle(index, required=True, like=like)
    return as_numbers(table.names[index], table.frame({"": index})[""])
