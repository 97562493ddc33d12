"""From a user's rows to tensors, and from outputs back to labels or values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

from neuroforest.backends.settings import check_choice
from neuroforest.training.arrays import ArrayEncoder, is_signal  # pickles of release 0.1.0 look for the class here
from neuroforest.training.column_kinds import FEW_ROWS
from neuroforest.training.columns import CategoryColumn, TableEncoder
from neuroforest.training.data import LOSSES, Dataset, Inputs, Kind, Rows, Task
from neuroforest.training.few_rows import FewRowsEncoder
from neuroforest.training.frames import as_table_or_array
from neuroforest.training.scaling import deviations

MOST_CLASSES = 10_000
RATED_CLASSES = 16
MOST_VALUES_BY_FOLD = 2**28


@dataclass(frozen=True)
class Encoder:
    """All the preprocessing of one model."""

    inputs: TableEncoder | ArrayEncoder
    classes: list[Any] | None  # None for regression. With `multilabel`, each label's values for absent and present
    target_mean: float | list[float] = 0.0  # a list for several targets
    target_deviation: float | list[float] = 1.0
    multilabel: bool = False
    loss: str = "squared_error"
    quantile: float = 0.5

    @classmethod
    def fit(cls, dataset: Dataset, kinds: tuple[Kind, ...]) -> Encoder:
        """`kinds` are the inputs that the model takes."""
        inputs = as_table_or_array(dataset.inputs)
        encoder: TableEncoder | ArrayEncoder
        if isinstance(inputs, pd.DataFrame) and not ("signal" in kinds and is_signal(inputs, dataset.signal)):
            encoder = TableEncoder.fit(inputs, _outcomes(dataset))
        else:
            encoder = ArrayEncoder.fit(inputs, kinds)
        if dataset.regression:
            centre, spread = _target_scale(dataset)
            return cls(encoder, None, centre.tolist(), spread.tolist(), loss=dataset.loss, quantile=dataset.quantile)
        if dataset.targets.ndim == 2:
            return cls(encoder, [label_values(labels) for labels in dataset.targets.T], multilabel=True)
        return cls(encoder, _classes(dataset.targets))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Encoder:
        inputs = saved["inputs"]
        encoder = ArrayEncoder(**inputs) if "source_shape" in inputs else TableEncoder.from_json(inputs)
        return cls(**{**saved, "inputs": encoder})

    def task(self, rows: int) -> Task:
        shape = self.inputs.shape
        kinds: list[Kind] = ["table", "signal", "image"]
        return Task(
            kind=kinds[len(shape) - 1],
            shape=shape,
            outputs=np.size(self.target_mean) if self.classes is None else len(self.classes),
            rows=rows,
            regression=self.classes is None,
            numbers=self.inputs.numbers,
            multilabel=self.multilabel,
            loss=self.loss,
            quantile=self.quantile,
        )

    def encode_inputs(self, inputs: Inputs) -> torch.Tensor:
        inputs = as_table_or_array(inputs)
        if isinstance(self.inputs, TableEncoder) and not isinstance(inputs, pd.DataFrame):
            raise ValueError(f"the model takes a table, not rows of shape {list(inputs.shape[1:])}")
        encoder = self._for_few_rows if 0 < len(inputs) <= FEW_ROWS else self.inputs
        return torch.from_numpy(encoder.encode(inputs))

    @cached_property
    def _for_few_rows(self) -> FewRowsEncoder | ArrayEncoder:
        return FewRowsEncoder(self.inputs) if isinstance(self.inputs, TableEncoder) else self.inputs

    @property
    def column_names(self) -> list[str]:
        """The table's columns that the model uses. None, if it takes arrays."""
        return [c.name for c in self.inputs.columns] if isinstance(self.inputs, TableEncoder) else self.inputs.columns

    def column_of_features(self) -> np.ndarray:
        """Each feature's index in `column_names`."""
        columns = np.arange(self.inputs.shape[-1])
        for index, (numbers, flags) in enumerate(self.inputs.spans if isinstance(self.inputs, TableEncoder) else ()):
            columns[numbers] = columns[flags] = index
        return columns

    def encode(self, dataset: Dataset, *, training: bool = False) -> Rows:
        """Rows on the CPU. `training` says that the encoder was fitted on these very rows."""
        if training and isinstance(self.inputs, TableEncoder):
            x = torch.from_numpy(
                self.inputs.encode(as_table_or_array(dataset.inputs), _outcomes(dataset), dataset.groups)
            )
        else:
            x = self.encode_inputs(dataset.inputs)
        y = self.encode_targets(dataset.targets)
        weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
        if dataset.class_weights and self.classes:
            weights = weights * np.array([dataset.class_weights.get(label, 1.0) for label in self.classes])[y.numpy()]
        if not weights.any():
            raise ValueError("every row is of a class whose weight is 0")
        weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # exactly, so that their sum cannot overflow
        return Rows(x, y, torch.tensor(weights / weights.mean(), dtype=torch.float32), x.device)

    def for_each_fold(self, dataset: Dataset, rows: Rows, members: int) -> Rows:
        """The training `rows`, with x as [N, members, F] if it has categories' rates: each without its fold's targets.

        Trees can otherwise read a held-out row's target from the rates of the rows that they learn.
        """
        if not isinstance(self.inputs, TableEncoder) or rows.folds is None:
            return rows
        spans = zip(self.inputs.columns, self.inputs.spans)
        rated = [(column, span) for column, (span, _) in spans if isinstance(column, CategoryColumn) and column.rates]
        if not rated or (members > 1 and members * rows.x.numel() > MOST_VALUES_BY_FOLD):
            return rows
        table, outcomes, x = (
            as_table_or_array(dataset.inputs),
            _outcomes(dataset),
            rows.x[:, None].repeat(1, members, 1),
        )
        for member, (column, span) in product(range(members), rated):
            counted = (rows.folds != member).numpy()
            column.encode_out_of_fold(table[column.name], outcomes, dataset.groups, x.numpy()[:, member, span], counted)
        return replace(rows, x=x)

    def encode_targets(self, targets: np.ndarray) -> torch.Tensor:
        """The `y` of `Rows`."""
        if self.classes is None:
            if self.loss == "poisson" and (targets < 0).any():
                raise ValueError(f"the poisson loss needs targets of at least 0; got {targets.min():g}")
            scaled = (targets.reshape(len(targets), -1) - self.target_mean) / self.target_deviation
            return torch.from_numpy(scaled.astype(np.float32, order="C"))
        if not self.multilabel:
            return torch.from_numpy(_indices(targets, self.classes))
        indices = [_indices(labels, values) for labels, values in zip(targets.T, self.classes, strict=True)]
        return torch.from_numpy(np.stack(indices, axis=1)).float()

    def decode(self, outputs: torch.Tensor) -> np.ndarray:
        """Probabilities [N, classes or labels] as they are; values [N] or [N, targets] in the targets' units."""
        if self.classes is None:
            values = outputs.numpy().astype(float) * self.target_deviation + self.target_mean
            return values if isinstance(self.target_mean, list) else values[:, 0]
        return outputs.numpy()

    def decode_raw(self, raw: torch.Tensor) -> np.ndarray:
        """[N, outputs]: values, or under the Poisson loss their logarithms; log-odds; or logits that average 0."""
        values = raw.numpy().astype(float)
        if self.loss == "poisson":
            return values + np.log(self.target_deviation)
        if self.classes is None:
            return values * self.target_deviation + self.target_mean
        if self.multilabel or values.shape[1] == 1:
            return values
        return np.diff(values) if len(self.classes) == 2 else values - values.mean(axis=1, keepdims=True)

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        """The likelier value of each of several labels [N, labels]."""
        values = np.array(self.classes, dtype=object)
        return values[np.arange(len(values)), (probabilities > 0.5).astype(int)]


def _classes(labels: np.ndarray) -> list[Any]:
    """The distinct labels in order: by value if they all spell numbers, so that "10" follows "9"."""
    classes = np.sort(pd.unique(labels))
    if len(classes) < 2:
        raise ValueError(f"the training rows hold one class only ({classes[0]}); at least two are needed")
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"the target has {len(classes):,} classes; the limit is {MOST_CLASSES:,}")
    values = pd.to_numeric(classes, errors="coerce")
    return (classes if np.isnan(values).any() else classes[np.argsort(values, kind="stable")]).tolist()


def label_values(labels: np.ndarray) -> list[Any]:
    """The values for absent and present of one label among several. One of 0 and 1 need not have both."""
    distinct = pd.unique(labels)
    if len(distinct) > 2:
        raise ValueError(
            "several targets at once must be numbers, or labels of two values each; "
            f"one has {len(distinct):,} classes. Train a model for each"
        )
    if {*distinct.tolist()} <= {0, 1}:
        return [False, True] if labels.dtype == bool else [0, 1]
    return _classes(labels)


def _indices(labels: np.ndarray, classes: list[Any]) -> np.ndarray:
    indices = pd.Index(classes).get_indexer(labels).astype(np.int64)
    if (indices < 0).any():
        raise ValueError(f"the label {labels[indices < 0].tolist()[0]!r} occurs in no training row")
    return indices


def _target_scale(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each target's centre and spread, by measures that suit the loss."""
    targets = dataset.targets
    check_choice("loss", dataset.loss, LOSSES)
    if not (isinstance(dataset.quantile, float) and 0 < dataset.quantile < 1):
        raise ValueError(f"quantile must be above 0 and below 1; got {dataset.quantile!r}")
    if dataset.loss == "squared_error":
        centre, spread = targets.mean(axis=0), deviations(targets)
    elif dataset.loss == "poisson":
        if not targets.any(axis=0).all():
            raise ValueError("the poisson loss needs some target above 0")
        centre, spread = np.zeros(targets.shape[1:]), targets.mean(axis=0)
    else:  # outliers, which these losses are chosen for, would leave the other rows no range
        centre = np.median(targets, axis=0)
        distances = np.abs(targets - centre)
        usual = np.quantile(distances, 0.9, axis=0) / 1.645  # a normal distribution's deviation
        spread = np.where(usual > 0, usual, deviations(targets))
    return centre, np.where(spread > 0, spread, 1.0)


def _outcomes(dataset: Dataset) -> np.ndarray:
    """Standardised targets, or indicators of the commonest classes [N, k]: what category rates average."""
    if dataset.regression:
        outcomes = dataset.targets.reshape(len(dataset), -1)[:, :RATED_CLASSES]
        if dataset.loss in ("absolute_error", "quantile"):
            outcomes = pd.DataFrame(outcomes).rank().to_numpy()
    elif dataset.targets.ndim == 2:
        outcomes = np.stack([pd.factorize(labels, sort=True)[0] for labels in dataset.targets.T[:RATED_CLASSES]], 1)
    else:
        codes, _ = pd.factorize(dataset.targets, sort=True)
        commonest = np.argsort(-np.bincount(codes), kind="stable")
        outcomes = (codes[:, None] == commonest[: 1 if len(commonest) == 2 else RATED_CLASSES]).astype(np.float32)
    spread = deviations(outcomes) if dataset.regression else outcomes.std(axis=0)
    return (outcomes - outcomes.mean(axis=0)) / np.where(spread > 0, spread, 1)
