"""The models as scikit-learn estimators. Needs the `train` extra."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score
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

from neuroforest.training.class_weights import with_class_weights
from neuroforest.training.columns import ALL_DIFFERENT
from neuroforest.training.data import LOSSES, Dataset, Inputs
from neuroforest.training.encoding import label_values
from neuroforest.training.fit import fit
from neuroforest.training.fit_arguments import (
    in_canonical_order,
    numbered_groups,
    plain_array,
    weighted,
    with_scalar_cells,
)
from neuroforest.training.frames import as_table_or_array, numbered_names
from neuroforest.training.options import Options, option
from neuroforest.training.processes import Processes
from neuroforest.training.recipes import recipe_for
from neuroforest.training.recipes.forest import ForestOptions
from neuroforest.training.recipes.grcan import GrCANOptions
from neuroforest.training.recipes.ndt import NDTOptions
from neuroforest.training.scoring import Scoring

__all__ = ["GrCANClassifier", "NDTClassifier", "NeuralForestClassifier", "NeuralForestRegressor"]

EstimatorT = TypeVar("EstimatorT", bound="_Estimator")
ABSENT_LOGIT = -1000.0  # of a class with no weight: softmax gives exactly 0, and unlike -inf it can be subtracted


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):
    """An estimator is a dataclass of its model's options and these."""

    random_state: int | np.random.RandomState = option("an int or a RandomState, for results that repeat")
    device: str = option("cpu, cuda or cuda:N; by default a GPU if there is one")
    scoring: Scoring = option("what chooses the best epoch: a scikit-learn name, or a function of (estimator, X, y)")
    verbose: bool = option("show a progress bar", False)

    __eq__, __hash__ = object.__eq__, object.__hash__  # options compare by value; estimators must not

    def fit(
        self: EstimatorT, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None, groups: Any = None
    ) -> EstimatorT:
        """X is a table (a DataFrame may hold text, dates and gaps), signals [N, C, L] or images [N, C, H, W].

        `eval_set` is one (X, y) pair that chooses the best epoch, in place of rows held out of X. Rows with the same
        value in `groups` are held out together or not at all.
        """
        inputs = self._checked_inputs(X, y, reset=True)
        dataset = self._dataset(inputs, y)
        self._note_targets(dataset.targets)
        if groups is not None:
            dataset = replace(dataset, groups=numbered_groups(groups, len(dataset)))
        if sample_weight is not None:
            dataset = weighted(dataset, sample_weight)
        if eval_set is not None:
            dataset = replace(dataset, validation=self._validation(eval_set, dataset))
        options_type = recipe_for(cast(Options, self)).options_type
        self.predictor_ = fit(
            self._with_aims(in_canonical_order(dataset)),
            options_type(**{spec.name: getattr(self, spec.name) for spec in fields(options_type)}),
            seed=int(check_random_state(self.random_state).randint(2**31)),
            scoring=self.scoring,
            processes=Processes.alone(self.device),
            show_progress=self.verbose,
        )
        dropped = getattr(self.predictor_.encoder.inputs, "dropped", {})
        if names := [name for name, reason in dropped.items() if reason == ALL_DIFFERENT]:
            cure = "If it spells numbers or dates, convert it; else drop it yourself"
            warnings.warn(f"the model leaves out {ALL_DIFFERENT}: {names[:10]}. {cure}", stacklevel=2)
        return self

    def predict_raw(self, X: Any) -> np.ndarray:
        """The prediction that `explain` shares out: [rows], or [rows, outputs] where there are several.

        That is the value or, under the Poisson loss, its logarithm; the log-odds of the second of two classes or of
        each label; or else the classes' logits, which average 0.
        """
        inputs = self._later_inputs(X)
        return self._by_output(self.predictor_.predict_raw(inputs), ABSENT_LOGIT)

    def explain(self, X: Any) -> np.ndarray:
        """Each column's share of each row's raw prediction: [rows, columns], and a last axis for several outputs.

        A row's shares add up to `predict_raw(X) - baseline_`.
        """
        inputs = self._later_inputs(X)
        return self._by_output(self._by_column(self.predictor_.explain(inputs)), 0.0)

    @property
    def baseline_(self) -> Any:
        """The raw prediction that every row's shares start from: about the training rows' mean."""
        with _as_attribute(self):
            return self._by_output(self.predictor_.baseline.copy(), ABSENT_LOGIT)[()]

    @property
    def feature_importances_(self) -> np.ndarray:
        """The mean size of each column's shares; they add up to 1. It is worked out when first read."""
        with _as_attribute(self):
            return self._by_column(self.predictor_.importances[None])[0]

    def __dir__(self) -> list[str]:
        """scikit-learn reads every attribute for `dir` and for a notebook's display, and that one takes seconds."""
        return [name for name in object.__dir__(self) if name != "feature_importances_" and hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = isinstance(self, ForestOptions)
        return tags

    def _checked_targets(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _note_targets(self, y: np.ndarray) -> None:
        pass

    def _with_aims(self, dataset: Dataset) -> Dataset:
        raise NotImplementedError

    def _dataset(self, inputs: Inputs, y: Any) -> Dataset:
        y = y.toarray() if issparse(y) else y
        are_several = len(shape := np.asarray(y).shape) == 2 and shape[1] > 1
        targets = self._checked_targets(plain_array(y) if are_several else column_or_1d(y, warn=True))
        check_consistent_length(inputs, targets)
        return Dataset(inputs, targets, regression=isinstance(self, RegressorMixin))

    def _validation(self, eval_set: Any, training: Dataset) -> Dataset:
        if isinstance(eval_set, list) and len(eval_set) == 1:  # as LightGBM and XGBoost take it
            eval_set = eval_set[0]
        if not isinstance(eval_set, tuple | list) or len(eval_set) != 2 or isinstance(eval_set[0], tuple):
            raise ValueError("eval_set must be one pair, (X, y)")
        X, y = eval_set
        columns = list(training.inputs.columns) if isinstance(training.inputs, pd.DataFrame) else []
        try:
            validation = self._dataset(self._checked_inputs(X, reset=False, columns=columns), y)
        except ValueError as error:
            raise ValueError(f"eval_set: {error}") from error
        if not len(validation) or validation.targets.shape[1:] != training.targets.shape[1:]:
            shapes = f"{validation.targets.shape}, and training's {training.targets.shape}"
            raise ValueError(f"eval_set needs rows with the training rows' targets; its y has shape {shapes}")
        return validation

    def _checked_inputs(self, X: Any, y: Any = "no_validation", *, reset: bool, columns: Sequence[str] = ()) -> Inputs:
        """A later table gets training's `columns` for names."""
        cells, names = X, list(getattr(self, "feature_names_in_", ()))
        if not isinstance(X, pd.DataFrame) and not nw.dependencies.is_into_dataframe(X):
            cells = np.array(X, dtype=object) if isinstance(X, list) else X  # numbers beside text stay numbers
            cells = check_array(cells, "csr", dtype=None, ensure_all_finite=False, allow_nd=True, estimator=self)
        if reset or not (names and isinstance(X, pd.DataFrame) and X.columns.tolist() == names):
            validate_data(self, X, y, reset=reset, skip_check_array=True)
        inputs = as_table_or_array(cells)
        if not isinstance(inputs, pd.DataFrame):
            return inputs.astype(float) if inputs.dtype == object else inputs
        if columns and inputs.columns.tolist() != columns:  # scikit-learn has checked the names, or goes by order
            inputs = inputs.set_axis(columns, axis=1)
        elif not inputs.columns.is_unique:
            inputs = inputs.set_axis(numbered_names(inputs.shape[1]), axis=1)
        return with_scalar_cells(inputs)

    def _later_inputs(self, X: Any) -> Inputs:
        if not self.__sklearn_is_fitted__():  # the check alone takes a tenth of one row's time
            check_is_fitted(self)
        return self._checked_inputs(X, reset=False, columns=self.predictor_.layout.columns)

    def _outputs(self, X: Any) -> np.ndarray:
        inputs = self._later_inputs(X)
        return self.predictor_.predict(inputs)

    def _by_column(self, values: np.ndarray) -> np.ndarray:
        """The second axis goes from the columns that the model uses to those of X."""
        names = pd.Index(self.predictor_.layout.columns)
        spread = np.zeros((len(values), len(names), *values.shape[2:]))
        spread[:, names.get_indexer(self.predictor_.encoder.column_names)] = values
        return spread

    def _by_output(self, raw: np.ndarray, absent: float) -> np.ndarray:
        """The last axis goes from the model's outputs to the estimator's. Those that the model lacks get `absent`."""
        return raw[..., 0] if raw.shape[-1] == 1 else raw


@dataclass(kw_only=True, repr=False, eq=False)
class _Classifier(ClassifierMixin, _Estimator):
    class_weight: str | dict[Any, float] = option("'balanced', or a weight by label")

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes] or, for several labels, each one's probability of its second value [rows, labels]."""
        outputs = self._outputs(X)
        return outputs if self.predictor_.encoder.multilabel else self._by_class(outputs, 0.0)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest of `classes_` [rows] or, for several labels, each one's likelier value [rows, labels]."""
        probabilities = self.predict_proba(X)
        if self.predictor_.encoder.multilabel:
            return self.predictor_.encoder.labels(probabilities).astype(self.classes_.dtype)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. A row with several labels is right if they all are."""
        predicted = self.predict(X)
        if predicted.ndim == 2 and not issparse(y):  # scikit-learn's metrics take only 0 and 1 there
            if np.shape(y) != predicted.shape:
                raise ValueError(f"y must have shape {predicted.shape}; got {np.shape(y)}")
            y, predicted = (plain_array(y) == predicted).all(axis=1), np.ones(len(predicted), bool)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags

    def _checked_targets(self, y: np.ndarray) -> np.ndarray:
        if pd.isna(y).any():
            raise ValueError("Input y contains NaN: every row needs a label")
        if y.dtype.kind == "f":
            assert_all_finite(y, input_name="y")
        for labels in y.T if y.ndim == 2 else [y]:
            check_classification_targets(plain_array(labels) if y.ndim == 2 else labels)
        return y

    def _note_targets(self, y: np.ndarray) -> None:
        self.classes_ = np.unique(y) if y.ndim == 1 else np.array([*map(label_values, y.T)], y.dtype)

    def _with_aims(self, dataset: Dataset) -> Dataset:
        return with_class_weights(dataset, self.class_weight)

    def _by_class(self, values: np.ndarray, absent: float) -> np.ndarray:
        """The model lacks a class whose rows have no weight, and orders "9" and "10" by value."""
        if self.classes_.tolist() == self.predictor_.encoder.classes:
            return values
        spread = np.full((*values.shape[:-1], len(self.classes_)), absent, values.dtype)
        spread[..., pd.Index(self.classes_).get_indexer(self.predictor_.encoder.classes)] = values
        return spread

    def _by_output(self, raw: np.ndarray, absent: float) -> np.ndarray:
        if self.predictor_.encoder.multilabel:
            return raw
        logits = self._by_class(raw * [-0.5, 0.5] if raw.shape[-1] == 1 else raw, absent)
        return logits[..., 1] - logits[..., 0] if len(self.classes_) == 2 else logits


@dataclass(kw_only=True, repr=False, eq=False)
class _Regressor(RegressorMixin, _Estimator):
    loss: str = option(f"one of {', '.join(LOSSES)}", "squared_error")
    quantile: float = option("for the loss of that name, the share of targets to lie below their predictions", 0.5)

    def predict(self, X: Any) -> np.ndarray:
        """Values in the target's units: [rows], or [rows, targets] where there are several."""
        return self._outputs(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _checked_targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _with_aims(self, dataset: Dataset) -> Dataset:
        if self.loss == "quantile":
            level = float(self.quantile) if isinstance(self.quantile, np.floating) else self.quantile
            return replace(dataset, loss=self.loss, quantile=level)
        if self.quantile not in (None, 0.5):
            warnings.warn(f"quantile={self.quantile} has no effect unless loss='quantile'", stacklevel=3)
        return replace(dataset, loss=self.loss)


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
    """A mix of boosted axis-aligned trees and oblique ones, all soft, averaged over folds."""


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralForestRegressor(_Regressor, ForestOptions):
    """A mix of boosted axis-aligned trees and oblique ones, all soft, averaged over folds, for numeric targets."""


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NDTClassifier(_Classifier, NDTOptions):
    """A Neural Decision Tree: small networks route each row to one leaf, whose network classifies it."""


@_list_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class GrCANClassifier(_Classifier, GrCANOptions):
    """A boosted forest on learned features; for signals and images, those of a convolutional autoencoder."""


@contextmanager
def _as_attribute(estimator: _Estimator) -> Iterator[None]:
    """So that `hasattr` can ask for what this model cannot give."""
    check_is_fitted(estimator)
    try:
        yield
    except ValueError as error:
        raise AttributeError(str(error)) from error
