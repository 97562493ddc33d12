"""What a model tells the training loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn
from torch.optim import Optimizer

from neuroforest.training.data import Kind, Rows, Task
from neuroforest.training.objectives import Objective, objective_for
from neuroforest.training.optimizers import warm_cosine
from neuroforest.training.options import Options, checked_values

OptionsT = TypeVar("OptionsT", bound=Options)
ModelT = TypeVar("ModelT", bound=nn.Module)


class Recipe(ABC, Generic[OptionsT, ModelT]):
    """How one kind of model is built, trained and explained.

    A recipe holds no state but `options` and `task`; whatever is learnt lives in the model's `state_dict`.
    On a GPU, `augment`, `loss` and `after_step` are captured once in a CUDA graph and replayed, so they
    must not wait for the device, nor read Python values that change during training. They draw their random
    numbers on the model's device, whose generator alone is seeded for each epoch.
    """

    name: ClassVar[str]
    options_type: ClassVar[type[Options]]
    kinds: ClassVar[tuple[Kind, ...]] = ("table",)  # other inputs arrive flattened, as a table
    regresses: ClassVar[bool] = False  # it trains on `self.objective`, and so takes several labels too
    former_values: ClassVar[dict[str, Any]] = {}  # of options that came later: how the models before them were trained

    def __init__(self, options: OptionsT, task: Task) -> None:
        self.task = task
        given = replace(options, **checked_values(options))
        chosen = {name: value for name, value in self.defaults(given).items() if getattr(given, name) is None}
        self.options = replace(given, **chosen)
        if given.patience and not self.options.validation:
            if given.validation is not None:
                raise ValueError("patience stops by the validation error, so validation must be above 0")
            self.options = replace(self.options, validation=0.1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 pickled recipes whole."""
        vars(self).update(state)
        for name, value in self.former_values.items():
            vars(self.options).setdefault(name, value)

    @cached_property
    def objective(self) -> Objective:
        """Not set by `__init__`: release 0.1.0 pickled recipes whole."""
        return objective_for(self.task)

    # Building

    @abstractmethod
    def defaults(self, given: OptionsT) -> dict[str, Any]:
        """A value for every option that may be None, chosen from `self.task` and the options given."""

    def adapt(self, rows: Rows) -> None:
        """Fill options that depend on the training rows, by replacing `self.options`. Loading skips this."""

    @abstractmethod
    def build(self) -> ModelT:
        """A new model on the CPU, from `self.options` and `self.task` alone: loading calls this too."""

    def build_for_training(self) -> ModelT:
        """The model to train, if that takes another form than `build`'s. `trained` must then turn it into that."""
        return self.build()

    def initialize(self, model: ModelT, rows: Rows) -> None:
        """Set starting values that depend on the training rows. Runs without gradients."""

    # Training

    @abstractmethod
    def optimizers(self, model: ModelT) -> list[Optimizer]:
        """One `make_optimizer` for each phase. On every batch, each in turn takes a step on a fresh loss."""

    def schedule(self, progress: float) -> float:
        """The share of the peak learning rates to use, as `progress` goes from 0 to 1."""
        return warm_cosine(progress)

    def augment(self, x: Tensor) -> Tensor:
        """A training batch's inputs, changed at random."""
        return x

    @abstractmethod
    def loss(self, model: ModelT, batch: Rows, phase: int) -> Tensor:
        """The scalar that optimiser `phase` lowers, with each row weighed by `batch.weights`."""

    def after_step(self, model: ModelT, optimizer: Optimizer) -> None:
        """Runs without gradients after each optimiser step."""

    def trained(self, model: ModelT) -> ModelT:
        """The model to keep, in `build`'s form."""
        return model

    def finish(self, model: ModelT, rows: Rows) -> None:
        """Runs once on the model that is kept, with the training rows."""

    def calibration_share(self) -> float:
        """The share of the rows to hold out for `calibrate`, if there are no validation rows."""
        return 0.0

    def calibrate(self, model: ModelT, rows: Rows) -> None:
        """Runs after `finish`, with rows that were not trained on or, if none were spared, the training rows."""

    # Using and explaining. These, like `finish` and `calibrate`, run in eval mode without gradients.

    @abstractmethod
    def raw(self, model: ModelT, x: Tensor) -> Tensor:
        """The output before the objective's link: logits, scaled values or their logarithms. Explanations share it."""

    def predict(self, model: ModelT, x: Tensor) -> Tensor:
        """Probabilities or scaled values [B, outputs]."""
        return self.objective.link(self.raw(model, x))

    @abstractmethod
    def leaf_reach(self, model: ModelT, x: Tensor) -> Tensor:
        """How much of each row reaches each leaf [B, leaves] of the one tree that gets drawn."""

    def split_features(self, model: ModelT) -> Tensor | None:
        """That tree's weights on the input features [nodes, features], if its splits are linear in them."""
        return None
