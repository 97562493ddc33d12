"""What scikit-learn's users pass to `fit`, checked and in the form that a `Dataset` holds."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from neuroforest.training.column_kinds import FEW_ROWS
from neuroforest.training.data import Dataset, row_hashes

MOST_REPEATS = 10  # whole-number weights that average more than this weigh the loss instead


def with_scalar_cells(table: pd.DataFrame) -> pd.DataFrame:
    doubtful = [index for index, dtype in enumerate(table.dtypes.tolist()) if dtype.kind == "c" or dtype == "O"]
    if not doubtful or (len(table) <= FEW_ROWS and {*map(type, table.to_numpy(object)[:, doubtful].flat)} == {str}):
        return table
    table = table.infer_objects()
    for name, column in table.iloc[:, doubtful].items():
        if column.dtype.kind == "c" or (column.dtype == object and not column.map(pd.api.types.is_scalar).all()):
            raise TypeError(f"each value in the X argument must be a string or a real number; see column {name}")
    return table


def plain_array(y: Any) -> np.ndarray:
    """Objects that are all numbers or all booleans, as from pandas' nullable types, take NumPy's own type."""
    array = np.asarray(y)
    is_text = array.dtype == object and any(isinstance(cell, str) for cell in array.flat)
    return np.array(array.tolist()) if array.dtype == object and not is_text else array


def numbered_groups(groups: Any, rows: int) -> np.ndarray:
    if np.shape(groups) != (rows,):
        raise ValueError(f"groups must have shape ({rows},); got {np.shape(groups)}")
    numbers, _ = pd.factorize(np.asarray(groups), sort=True)
    if (numbers < 0).any():
        raise ValueError(f"{(numbers < 0).sum():,} rows have a gap in groups")
    return numbers


def weighted(dataset: Dataset, sample_weight: Any) -> Dataset:
    """Whole-number weights repeat their rows, as scikit-learn defines them. Others weigh the loss."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(len(dataset), sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(dataset),):
        raise ValueError(f"sample_weight must have shape ({len(dataset)},); got {weights.shape}")
    if (weights < 0).any() or not weights.any():
        raise ValueError("sample_weight must not be negative, and at least one weight must be non-zero")
    if not (weights % 1).any() and weights.mean() <= MOST_REPEATS:
        return dataset.take(np.repeat(np.arange(len(dataset)), weights.astype(int)))
    return replace(dataset, weights=weights).take(np.flatnonzero(weights))


def in_canonical_order(dataset: Dataset) -> Dataset:
    """Sorted by content, so that the order of the rows does not change the model."""
    labels = [pd.factorize(each, sort=True)[0] for each in dataset.targets.reshape(len(dataset), -1).T]
    ties = [each for each in (dataset.groups, dataset.weights) if each is not None]
    return dataset.take(np.lexsort((*ties, *labels, row_hashes(dataset.inputs))))
