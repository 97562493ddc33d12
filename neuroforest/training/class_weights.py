"""How much each class counts in training."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from neuroforest.training.data import Dataset


def with_class_weights(dataset: Dataset, class_weight: Any) -> Dataset:
    """`class_weight` is None, "balanced" for an equal total in each class, or weights by label, which default to 1."""
    if class_weight is None:
        return dataset
    if not dataset.has_one_class_a_row:
        kind = "regression" if dataset.regression else "several labels at once"
        raise ValueError(f"class weights need one class for each row, and this is {kind}; weigh the rows instead")
    codes, distinct = pd.factorize(dataset.targets, sort=True)
    labels = distinct.tolist()
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, dataset.weights)
        return replace(dataset, class_weights=dict(zip(labels, (totals.mean() / totals).tolist())))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be 'balanced' or a dict of weights by label; got {class_weight!r}")
    # One fold of a search may lack a rare class, so a strange label is a mistake only if some class has no weight.
    if (strange := [label for label in class_weight if label not in labels]) and not {*labels} <= {*class_weight}:
        raise ValueError(f"class weights name {strange[0]!r}, which is none of the classes {str(labels)[:200]}")
    weights = {label: class_weight.get(label, 1.0) for label in labels}
    if not all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights.values()):
        raise ValueError(f"class weights must be finite and at least 0; got {str(dict(class_weight))[:200]}")
    if not any(weights.values()):
        raise ValueError("at least one class needs a weight above 0")
    return replace(dataset, class_weights=weights)
