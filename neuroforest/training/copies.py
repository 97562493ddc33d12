"""Rows with the same inputs. A model that has trained on one would be scored on its memory of the others."""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from neuroforest.training.column_kinds import holds_numbers, is_all_different
from neuroforest.training.data import Dataset, Inputs

FEW = 32  # values of a numeric column, which then acts as categories; or different rows in a table
MANY_REPEATS = 10


def with_copies_grouped(dataset: Dataset) -> Dataset:
    """`dataset` with groups that also hold each row's copies, unless its rows repeat by their nature."""
    inputs = _compared(dataset.inputs)
    copies = _numbered(inputs)
    _, first_rows = np.unique(copies, return_index=True)
    if len(first_rows) == len(dataset) or not inputs.size:
        return dataset
    if isinstance(inputs, pd.DataFrame) and _repeats_by_nature(inputs.iloc[first_rows], inputs):
        return dataset
    return replace(dataset, groups=copies if dataset.groups is None else _joined(dataset.groups, copies))


def has_copy_in(rows: Inputs, others: Inputs) -> np.ndarray:
    """Which of `rows` are among `others`."""
    if isinstance(rows, pd.DataFrame) and isinstance(others, pd.DataFrame):
        both = pd.concat([others, rows], join="inner", ignore_index=True)
        copies = _numbered(_compared(both))
    elif rows.ndim == 2:
        copies = _numbered(_compared(np.concatenate([others, rows])))
    else:
        dtype = np.result_type(rows.dtype, others.dtype)
        copies = pd.factorize(np.concatenate([_digests(others, dtype), _digests(rows, dtype)]))[0]
    return np.isin(copies[len(others) :], copies[: len(others)])


def _compared(inputs: Inputs) -> Inputs:
    """Signals and images whole. A table without the text that differs in almost every row, which no model sees."""
    if inputs.ndim != 2:
        return inputs
    table = pd.DataFrame(inputs, copy=False)
    seen = [holds_numbers(column) or not is_all_different(column) for _, column in table.items()]
    return table if all(seen) or not any(seen) else table.loc[:, seen]


def _numbered(inputs: Inputs) -> np.ndarray:
    """A number for each row, from 0 in order of appearance, that only its copies share."""
    if not isinstance(inputs, pd.DataFrame):
        return pd.factorize(_digests(inputs, inputs.dtype))[0]
    # Only the rows that are still like another are followed into the next column, so most tables need only a few.
    rows = np.arange(len(inputs))
    codes = np.zeros(len(rows), np.int64)
    for _, column in inputs.items():
        values, distinct = pd.factorize(column.iloc[rows], use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + values)[0]
        alike = np.bincount(codes)[codes] > 1
        rows, codes = rows[alike], codes[alike]
        if not len(rows):
            break
    numbers = -1 - np.arange(len(inputs))
    numbers[rows] = codes
    return pd.factorize(numbers)[0]


def _digests(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    zero = np.zeros((), dtype)  # adding it also turns -0.0 into 0.0
    return np.array([hashlib.sha256((row + zero).tobytes()).digest() for row in array], dtype=object)


def _repeats_by_nature(distinct: pd.DataFrame, table: pd.DataFrame) -> bool:
    """Do rows repeat because few are possible? New rows will repeat them too, and training needs every one.

    So it is with no finely measured column, if the `distinct` rows are little more than the categories of one
    column, or if they fill the combinations of the columns' values and are few or much repeated.
    """
    shares = [column.value_counts(normalize=True, dropna=False).to_numpy() for _, column in distinct.items()]
    counts = np.array([np.count_nonzero(each) for each in shares])
    numeric = np.array([holds_numbers(column) for _, column in table.items()])
    if (counts[numeric] > FEW).any():
        return False
    widest = np.argmax(counts * ~numeric)
    if not numeric[widest] and counts[widest] > len(distinct) / 2:
        others = distinct.loc[:, np.arange(len(counts)) != widest]
        if _numbered(others).max() + 1 <= len(distinct) / 2:
            return True
    chance_matches = len(distinct) * np.prod([each @ each for each in shares])  # of a row drawn column by column
    return bool(chance_matches >= 0.25 and (len(distinct) <= FEW or len(table) > MANY_REPEATS * len(distinct)))


def _joined(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Groups that share a copy become one, unless that would chain most of the table together."""
    codes = pd.factorize(groups)[0]
    first_copy = codes.max() + 1
    nodes = first_copy + copies.max() + 1
    links = coo_array((np.ones(len(codes), bool), (codes, first_copy + copies)), shape=(nodes, nodes))
    joined = connected_components(links, directed=False)[1][codes]
    if joined.max() == codes.max() or np.bincount(joined).max() > max(len(codes) / 2, 2 * np.bincount(codes).max()):
        return groups
    return joined if joined.max() else groups
