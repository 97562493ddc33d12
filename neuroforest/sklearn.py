"""The models as scikit-learn estimators. Needs the `train` extra."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import (
    Tags,
    assert_all_finite,
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from neuroforest.training.data import Dataset, Inputs
from neuroforest.training.encoding import as_table_or_array
from neuroforest.training.fit import fit
from neuroforest.training.options import Options, option
from neuroforest.training.processes import Processes
from neuroforest.training.recipes import recipe_for
from neuroforest.training.recipes.forest import ForestOptions
from neuroforest.training.recipes.grcan import GrCANOptions
from neuroforest.training.recipes.ndt import NDTOptions

__all__ = ["GrCANClassifier", "NDTClassifier", "NeuralForestClassifier", "NeuralForestRegressor"]

MOST_REPEATS = 10  # whole-number weights that average more than this weigh the loss instead

EstimatorT = TypeVar("EstimatorT", bound="_Estimator")


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):
    """An estimator is a dataclass of its model's options and these."""

    random_state: int | np.random.RandomState = option("an int or a RandomState, for results that repeat")
    device: str = option("cpu, cuda or cuda:N; by default a GPU if there is one")
    verbose: bool = option("show a progress bar", False)

    __eq__, __hash__ = object.__eq__, object.__hash__  # options compare by value; estimators must not

    def fit(self: EstimatorT, X: Any, y: Any, sample_weight: Any = None) -> EstimatorT:
        """X is a table (a DataFrame may hold text, dates and gaps), signals [N, C, L] or images [N, C, H, W]."""
        inputs = self._checked_inputs(X, y, reset=True)
        targets = self._checked_targets(column_or_1d(y, warn=True))
        check_consistent_length(inputs, targets)
        dataset = Dataset(inputs, targets, regression=isinstance(self, RegressorMixin))
        if sample_weight is not None:
            dataset = _weighted(dataset, sample_weight)
        options_type = recipe_for(cast(Options, self)).options_type
        self.predictor_ = fit(
            _in_canonical_order(dataset),
            options_type(**{spec.name: getattr(self, spec.name) for spec in fields(options_type)}),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            processes=Processes.alone(self.device),
            show_progress=self.verbose,
        )
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags

    def _checked_targets(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _checked_inputs(self, X: Any, y: Any = "no_validation", *, reset: bool) -> Inputs:
        cells = X
        if not nw.dependencies.is_into_dataframe(X) and not isinstance(X, pd.DataFrame):
            cells = np.array(X, dtype=object) if isinstance(X, list) else X  # numbers beside text stay numbers
            cells = check_array(cells, "csr", dtype=None, ensure_all_finite=False, allow_nd=True, estimator=self)
        validate_data(self, X, y, reset=reset, skip_check_array=True)
        inputs = as_table_or_array(cells)
        if not isinstance(inputs, pd.DataFrame):
            return inputs.astype(float) if inputs.dtype == object else inputs
        if not reset and self.predictor_.layout.columns:  # scikit-learn has checked the names, or goes by order
            inputs = inputs.set_axis(self.predictor_.layout.columns, axis=1)
        elif not inputs.columns.is_unique:
            inputs = inputs.set_axis(list(map(str, range(inputs.shape[1]))), axis=1)
        table = inputs.infer_objects()
        for name, column in table.items():
            if column.dtype.kind == "c" or (column.dtype == object and not column.map(pd.api.types.is_scalar).all()):
                raise TypeError(f"each value in the X argument must be a string or a real number; see column {name}")
        return table

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_.predict(self._checked_inputs(X, reset=False))


class _Classifier(ClassifierMixin, _Estimator):
    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        probabilities = np.zeros((len(outputs), len(self.classes_)), outputs.dtype)  # a class may have no weight
        probabilities[:, pd.Index(self.classes_).get_indexer(self.predictor_.encoder.classes)] = outputs
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _checked_targets(self, y: np.ndarray) -> np.ndarray:
        if pd.isna(y).any():
            raise ValueError("Input y contains NaN: every row needs a label")
        if y.dtype.kind == "f":
            assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return y


class _Regressor(RegressorMixin, _Estimator):
    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)

    def _checked_targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")


def _list_parameters(estimator: type[EstimatorT]) -> type[EstimatorT]:
    entries = [
        f"    {spec.name} : default={spec.default!r}\n        {spec.metadata['help']}" for spec in fields(estimator)
    ]
    heading = "\n\n    Options left at None are chosen from the data.\n\n    Parameters\n    ----------\n"
    estimator.__doc__ = f"{estimator.__doc__}{heading}" + "\n".join(entries)
    return estimator


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralForestClassifier(_Classifier, ForestOptions):
    """A forest of soft oblique trees over learned warps of a table's columns."""


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralForestRegressor(_Regressor, ForestOptions):
    """A forest of soft oblique trees over learned warps of a table's columns, for one numeric target."""


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NDTClassifier(_Classifier, NDTOptions):
    """A Neural Decision Tree: small networks route each row to one leaf, whose network classifies it."""


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class GrCANClassifier(_Classifier, GrCANOptions):
    """A boosted forest on learned features; for signals and images, those of a convolutional autoencoder."""


def _weighted(dataset: Dataset, sample_weight: Any) -> Dataset:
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


def _in_canonical_order(dataset: Dataset) -> Dataset:
    """Sorted by content, so that the order of the rows does not change the model."""
    inputs = dataset.inputs
    table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs.reshape(len(inputs), -1))
    hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    labels, _ = pd.factorize(dataset.targets, sort=True)
    return dataset.take(np.lexsort((labels, hashes) if dataset.weights is None else (dataset.weights, labels, hashes)))
