"""Holding rows out."""

import numpy as np
import pandas as pd

from neuroforest.training.copies import with_copies_grouped
from neuroforest.training.data import Dataset


def split(dataset: Dataset, size: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the rows kept and of those held out: a share of them if `size` is below 1, else a count."""
    held_out = assign_folds(dataset, 1, size, seed) == 0
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def assign_folds(dataset: Dataset, folds: int, size: float, seed: int) -> np.ndarray:
    """For each row, the fold that holds it out, or -1. Each fold takes `size` rows, as for `split`, while they last.

    Classes keep their proportions, groups and the copies of a row stay whole, and no class loses its last row or group.
    """
    rows = len(dataset)
    wanted = round(size * rows) if size < 1 else int(size)
    if wanted >= rows > 1 and size >= 1:
        raise ValueError(f"cannot hold out {wanted:,} of {rows:,} rows")
    if not size:
        return np.full(rows, -1)
    groups = with_copies_grouped(dataset).groups
    groups = np.arange(rows) if groups is None else groups
    _, first_rows, group_of_row, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    # One huge group, such as the rows of nothing but zeros, would decide the score alone. It stays for training.
    huge = sizes > max(wanted / 2, 10 * np.median(sizes))
    if size < 1:
        wanted = round(size * sizes[~huge].sum())
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    shuffled = shuffled[~huge[shuffled]]
    classes = pd.Series(
        dataset.targets[first_rows[shuffled]] if dataset.has_one_class_a_row else np.zeros(len(shuffled))
    )
    by_class = classes.groupby(classes)
    rank, count = by_class.cumcount().to_numpy(), by_class.transform("size").to_numpy()

    # Spread each class evenly over [0, 1]: any prefix of the merged order is then stratified.
    spare = rank < count - 1
    candidates = shuffled[spare][np.argsort(((rank + 0.5) / count)[spare], kind="stable")]
    rows_before = np.cumsum(sizes[candidates]) - sizes[candidates]
    fold_of_group = np.full(len(sizes), -1)
    if wanted:
        fold_of_group[candidates] = np.where(rows_before < wanted * folds, rows_before // wanted, -1)
    if dataset.has_one_class_a_row:  # a group counts as its first row's class, and may hold all the rows of another
        labels = pd.factorize(dataset.targets)[0]
        for fold in range(folds):
            lost = np.flatnonzero(~np.isin(labels, labels[fold_of_group[group_of_row] != fold]))
            fold_of_group[group_of_row[lost[np.unique(labels[lost], return_index=True)[1]]]] = -1
    return fold_of_group[group_of_row]
