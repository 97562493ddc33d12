"""The user's own score for held-out rows: one of scikit-learn's names, or a function of (estimator, X, y)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names, log_loss, make_scorer
from torch import Tensor

from neuroforest.training.data import Dataset, Inputs, row_hashes
from neuroforest.training.encoding import Encoder
from neuroforest.training.frames import has_own_names

Scoring: TypeAlias = str | Callable[..., float]


@dataclass(frozen=True)
class Scorer:
    """Scores predictions for the rows of `dataset`, which it sees in the user's own labels and units."""

    scoring: Scoring
    encoder: Encoder
    dataset: Dataset

    def take(self, index: np.ndarray) -> Scorer:
        return replace(self, dataset=self.dataset.take(index))

    def error(self, predictions: Tensor) -> float:
        """The score negated, so that less is better. `predictions` [N, outputs] are as `Objective.link` gives them."""
        dataset, encoder = self.dataset, self.encoder
        inputs = _as_given(dataset.inputs)
        model = (_Values if dataset.regression else _Probabilities)(
            inputs, encoder.decode(predictions.detach().cpu()), encoder
        )
        targets = dataset.targets
        if encoder.multilabel:
            targets = encoder.encode_targets(targets).numpy().astype(int)
        elif isinstance(self.scoring, str) and encoder.classes and 1 not in encoder.classes:
            # Named scores take 1 as the positive class. Where there is none, the second stands for it.
            targets, model.numbered = encoder.encode_targets(targets).numpy(), True
        scorer = get_scorer(self.scoring)
        if self.scoring == "neg_log_loss" and dataset.has_one_class_a_row:  # a rare class may have no row here
            scorer = make_scorer(
                log_loss, greater_is_better=False, response_method="predict_proba", labels=model.classes_
            )
        weights = {} if dataset.weights is None or not _takes_weights(scorer) else {"sample_weight": dataset.weights}
        try:
            score = float(scorer(model, inputs, targets, **weights))
        except (ValueError, AttributeError) as error:
            raise ValueError(
                f"scoring={scoring_name(self.scoring)} cannot score the validation rows: {error}"
            ) from error
        if not math.isfinite(score):
            raise ValueError(
                f"scoring={scoring_name(self.scoring)} is {score} on the {len(dataset):,} validation rows. "
                "They may be too few, or lack a class: hold out more, or give an eval set"
            )
        return -score


def check_scoring(scoring: Any) -> None:
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        close = get_close_matches(scoring, get_scorer_names(), cutoff=0.5)
        hint = f"; the nearest are {', '.join(close)}" if close else ""
        raise ValueError(f"scoring {scoring!r} is none of sklearn.metrics.get_scorer_names(){hint}")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be one name, or a function of (estimator, X, y); got {scoring!r}")
    if getattr(scoring, "__module__", "").startswith("sklearn.metrics.") and not hasattr(scoring, "set_score_request"):
        raise ValueError(f"scoring takes a scorer and not a metric: pass make_scorer({scoring_name(scoring)})")


def scoring_name(scoring: Scoring) -> str:
    """The same in every process, unlike a function's repr."""
    if isinstance(scoring, str) or hasattr(scoring, "set_score_request"):
        return str(scoring)
    return getattr(scoring, "__name__", type(scoring).__name__)


def _as_given(inputs: Inputs) -> Inputs:
    """A table whose columns were only numbered was a matrix."""
    if not isinstance(inputs, pd.DataFrame):
        return inputs
    return inputs.reset_index(drop=True) if has_own_names(inputs) else inputs.to_numpy()


def _takes_weights(scorer: Callable[..., float]) -> bool:
    return "sample_weight" in signature(getattr(scorer, "_score_func", scorer)).parameters


class _Predicted(BaseEstimator):
    """Stands for the model in training, whose predictions for `inputs` are at hand."""

    def __init__(self, inputs: Inputs, outputs: np.ndarray, encoder: Encoder, numbered: bool = False) -> None:
        self.inputs, self.outputs, self.encoder, self.numbered = inputs, outputs, encoder, numbered

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _outputs_for(self, X: Any) -> np.ndarray:
        if X is self.inputs:
            return self.outputs
        places = dict(zip(row_hashes(self.inputs), range(len(self.outputs))))
        rows = [places.get(each, -1) for each in row_hashes(X)]
        if -1 in rows:
            raise ValueError("in training, it predicts only the X that the scorer is given, or some of its rows")
        return self.outputs[rows]


class _Values(RegressorMixin, _Predicted):
    def predict(self, X: Any) -> np.ndarray:
        return self._outputs_for(X)


class _Probabilities(ClassifierMixin, _Predicted):
    @property
    def classes_(self) -> np.ndarray:
        classes = self.encoder.classes or []
        if self.encoder.multilabel:
            return np.tile([0, 1], (len(classes), 1))
        return np.arange(len(classes)) if self.numbered else np.sort(classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        outputs = self._outputs_for(X)
        return (
            outputs if self.numbered or self.encoder.multilabel else outputs[:, np.argsort(self.encoder.classes or [])]
        )

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return (probabilities > 0.5).astype(int) if self.encoder.multilabel else self.classes_[probabilities.argmax(1)]
