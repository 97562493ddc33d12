"""Data in memory: as the user gave it (`Dataset`) and as a model sees it (`Task`, `Rows`)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

Kind = Literal["table", "signal", "image"]
Inputs: TypeAlias = pd.DataFrame | np.ndarray
LOSSES = ("squared_error", "absolute_error", "quantile", "poisson")


@dataclass(frozen=True)
class Layout:
    """How the training file was laid out, so that later files are read the same way."""

    columns: list[str]
    target: str
    header: bool
    missing: list[str]
    date_format: str | None
    encoding: str | None = None  # if it was stated
    delimiter: str | None = None
    spellings: dict[str, str] | None = None  # by column: how numbers were written, or the order in dates
    units: dict[str, str] | None = None  # by column, where it had one. None if they were not recorded
    first_year: int | None = None  # if it was stated
    more_targets: list[str] | None = None

    @property
    def targets(self) -> list[str]:
        return [self.target, *(self.more_targets or ())]

    @property
    def is_version_1_file(self) -> bool:
        """That version recorded no units. An estimator's layout names no target."""
        return self.units is None and bool(self.target)

    def may_have_had(self, delimiter: str | None) -> bool:
        """Format version 1 recorded none, and its decimal mark tells only commas from semicolons."""
        return delimiter == self.delimiter or (self.is_version_1_file and delimiter not in (",", ";"))

    def names_by_order(self, width: int, source: object) -> list[str]:
        """The names of `width` unnamed columns: the training file's, with or without its target."""
        for names in (self.columns, [name for name in self.columns if name not in self.targets]):
            if len(names) == width:
                return names
        raise ValueError(
            f"{source} has {width} columns. With no header to match them by, it needs the "
            f"training file's {len(self.columns)} in their order (for predict, the target may be left out)"
        )


@dataclass(frozen=True)
class Dataset:
    """Rows as they were read.

    `inputs` is a table, signals [N, channels, length] or images [N, channels, height, width].
    `targets` holds labels of any type or, with `regression`, numbers: [N], or [N, targets] for several, where a
    label has at most two values. Rows of one group stay on one side of every split. `test` is the test set that
    came with the data, if any. With `validation`, no row is held out to stop training.
    """

    inputs: Inputs
    targets: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    group_labels: pd.Index | None = None  # of the numbers in `groups`, under the name of their column
    test: Dataset | None = None
    regression: bool = False
    signal: bool | None = None  # are a table's columns successive samples? None decides from the values
    layout: Layout | None = None
    notes: tuple[str, ...] = ()  # what the reader skipped or dropped
    validation: Dataset | None = None
    class_weights: dict[Any, float] | None = None  # by label. They weigh the loss, and not the user's score
    loss: str = "squared_error"  # for regression
    quantile: float = 0.5  # for the loss of that name

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def has_one_class_a_row(self) -> bool:
        return not self.regression and self.targets.ndim == 1

    def take(self, index: np.ndarray) -> Dataset:
        return replace(
            self,
            inputs=take_rows(self.inputs, index),
            targets=self.targets[index],
            weights=None if self.weights is None else self.weights[index],
            groups=None if self.groups is None else self.groups[index],
            test=None,
        )


@dataclass(frozen=True)
class Task:
    """All that a recipe knows of the data. It is saved with the model."""

    kind: Kind
    shape: tuple[int, ...]  # of one row: (features,), (channels, length) or (channels, height, width)
    outputs: int  # classes, labels or targets
    rows: int  # training rows
    regression: bool = False
    numbers: int = 0  # a table's first `numbers` features are continuous; the rest are 0 or 1
    multilabel: bool = False
    loss: str = "squared_error"  # for regression
    quantile: float = 0.5


@dataclass(frozen=True)
class Rows:
    """Encoded rows, or one batch of them.

    In a batch, `x` is float32 on the model's device: standardised for tables and signals, in [0, 1] for
    images. `y` is int64 classes [N], or float32 [N, outputs]: scaled values, or labels as 0 and 1.
    `weights` [N] averages 1.
    """

    x: Tensor  # images stay uint8 until a batch is taken
    y: Tensor
    weights: Tensor
    device: torch.device  # where batches go; the rows themselves are there too if they fit
    folds: Tensor | None = None  # int64 [N]: the member of a bagged model that holds each row out, or -1

    def __len__(self) -> int:
        return len(self.y)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.x, self.y, self.weights, self.folds) if tensor is not None]

    def of_first_member(self) -> Rows:
        """For a table's rows that have features for each member of a bagged model: [N, members, F]."""
        return replace(self, x=self.x[:, 0]) if self.x.dim() == 3 else self

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Rows:
        folds = None if self.folds is None else change(self.folds)
        return Rows(change(self.x), change(self.y), change(self.weights), self.device, folds)

    def batch(self, index: Tensor | slice) -> Rows:
        batch = self.mapped(lambda tensor: tensor[index].to(self.device))
        return replace(batch, x=as_float(batch.x)) if batch.x.dtype == torch.uint8 else batch

    def take(self, index: Tensor | slice) -> Rows:
        return self.mapped(lambda tensor: tensor[index])

    def placed(self, device: torch.device) -> Rows:
        """These rows for a model on `device`. They move there if they fit in a third of its free memory."""
        fits = device.type == "cuda" and self.x.nbytes < torch.cuda.mem_get_info(device)[0] / 3
        return replace(self.mapped(lambda tensor: tensor.to(device)) if fits else self, device=device)

    def batches(self, size: int = 1024) -> Iterator[Rows]:
        return (self.batch(slice(start, start + size)) for start in range(0, len(self), size))

    def sample(self, count: int) -> Rows:
        """A batch of at most `count` different rows, drawn at random."""
        return self.batch(torch.randperm(len(self))[:count])


def as_float(x: Tensor) -> Tensor:
    return x.float() / 255 if x.dtype == torch.uint8 else x


def take_rows(inputs: Inputs, index: np.ndarray | slice) -> Inputs:
    return inputs.iloc[index] if isinstance(inputs, pd.DataFrame) else inputs[index]


def row_hashes(inputs: Inputs) -> np.ndarray:
    table = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs.reshape(len(inputs), -1))
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
