"""The Neural Decision Tree for tables and images (docs/ndt.md)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Adadelta, AdamW, Optimizer

from neuroforest.models import NeuralDecisionTree, SharedDecisionTree
from neuroforest.models.ndt import DEFAULT_BALANCE, PRESETS
from neuroforest.models.ndt_shared import DEFAULT_TEACHING
from neuroforest.training.augment import augmented, labels_survive_flips
from neuroforest.training.data import Rows
from neuroforest.training.optimizers import make_optimizer
from neuroforest.training.options import Options, option
from neuroforest.training.recipes.base import Recipe

CIFAR_SHAPE = (3, 32, 32)
MNIST_NETWORKS = {"depth": 2, "condition_sizes": (300,), "target_sizes": (300, 100)}
CIFAR_NETWORKS = {"depth": 4, "condition_sizes": (3000,), "target_sizes": (3000, 1000)}
TABLE_NETWORKS = {"depth": 2, "condition_sizes": (64,), "target_sizes": (128, 64)}
ADADELTA_DECAY = 0.6
UNSHARED = {"share": False, "own": 0.0, "teaching": 0.0, "stray": 0.0, "weight_decay": 0.0, "flip": False}
PLENTY_OF_ROWS_A_CLASS = 1500
OUTPUT_LAYER_SHARE = 0.2  # of `own`: a leaf with an output layer of its own trusts the route too much
_CENTRING_ROWS = 2048


@dataclass(kw_only=True)
class NDTOptions(Options):
    preset: str = option("'paper' is the literal method and its networks", "default", choices=PRESETS)
    depth: int = option("levels of conditions; 0 trains a single target network", most=16)
    condition_sizes: tuple[int, ...] = option("hidden sizes of each condition network", least=1)
    target_sizes: tuple[int, ...] = option("hidden sizes of each target network", least=1)
    dropout: float = option("after each hidden layer of the target networks", 0.0, most=0.99)
    augment: bool = option("move each image by a few pixels at random")
    flip: bool = option("mirror images at random; by default, if they are moved and the labels survive it")
    weight_decay: float = option("of all parameters")
    share: bool = option("train the nodes on shared weights, so that no leaf lacks rows")
    own: float = option("how fast a leaf's weights may leave the shared ones, as a share of their pace")
    teaching: float = option("share of a leaf's label that it and its conditions predict together", most=1)
    stray: float = option("share of the rows that train another leaf than their own", most=1)
    gain_weight: float = option("weight of the information gain in the loss", 1.0)
    balance: float = option("reward for splitting a node's rows evenly")


class NDTRecipe(Recipe[NDTOptions, NeuralDecisionTree]):
    name = "ndt"
    options_type = NDTOptions
    kinds = ("table", "image")
    former_values = UNSHARED

    def defaults(self, given: NDTOptions) -> dict[str, Any]:
        task, is_image = self.task, self.task.kind == "image"
        if (given.augment or given.flip) and not is_image:
            raise ValueError("augment and flip move pixels, and these inputs are not images")
        if given.preset == "paper" and given.share:
            raise ValueError("the paper preset shares no weights; leave out share, or the preset")
        shares = given.preset != "paper" and given.share is not False
        if not shares and (given.own or given.teaching or given.stray):
            raise ValueError("own, teaching and stray need shared weights: the default preset, with share on")
        if given.preset == "paper":
            networks = CIFAR_NETWORKS if task.shape == CIFAR_SHAPE else MNIST_NETWORKS
            training = {"batch_size": 1000, "epochs": 60, "learning_rate": 1.0, "balance": 0.0, "augment": False}
            return {**networks, **training, **UNSHARED, "validation": 0.0, "autocast": False}
        values: dict[str, Any] = {
            **(MNIST_NETWORKS if is_image else TABLE_NETWORKS),
            **UNSHARED,
            "batch_size": min(max(task.rows // 16, 64), 500),
            "epochs": 40,
            "learning_rate": 0.002 if is_image else 0.005,
            "weight_decay": 0.2 if is_image else 0.0,
            "balance": DEFAULT_BALANCE,
            "validation": 0.0 if is_image or task.rows < 1000 else 0.1,
            "autocast": False,
            "augment": is_image,
            "flip": None if is_image and given.augment is not False else False,  # for `adapt` to fill
        }
        if shares:
            values |= {"share": True, "teaching": DEFAULT_TEACHING}
            values |= {"own": 0.4} if self._rows_are_scarce else {"own": 1.0, "stray": 0.3}
        return values

    @property
    def _rows_are_scarce(self) -> bool:
        """Then leaves that are free to differ only learn their rows by heart."""
        return self.task.kind == "image" and self.task.rows < PLENTY_OF_ROWS_A_CLASS * self.task.outputs

    def adapt(self, rows: Rows) -> None:
        if self.options.flip is None:
            self.options = replace(self.options, flip=labels_survive_flips(rows))

    def build(self) -> NeuralDecisionTree:
        return self._tree(NeuralDecisionTree)

    def build_for_training(self) -> NeuralDecisionTree:
        options = self.options
        if not options.share:
            return self.build()
        own = [options.own] * (len(options.target_sizes) + 1)
        if options.target_sizes:
            own[-1] *= OUTPUT_LAYER_SHARE
            own[0] *= not self._rows_are_scarce
        return self._tree(SharedDecisionTree, own=own, teaching=options.teaching, stray=options.stray)

    def _tree(self, kind: type[NeuralDecisionTree], **sharing: Any) -> NeuralDecisionTree:
        options = self.options
        return kind(
            math.prod(self.task.shape),
            self.task.outputs,
            depth=options.depth,
            condition=options.condition_sizes,
            target=options.target_sizes,
            features=nn.Flatten(),
            dropout=options.dropout,
            preset=options.preset,
            gain_weight=options.gain_weight,
            balance=options.balance,
            **sharing,
        )

    def initialize(self, model: NeuralDecisionTree, rows: Rows) -> None:
        if isinstance(model, SharedDecisionTree) and self.task.kind == "image":
            model.initialize_from(rows.sample(_CENTRING_ROWS).x)

    def trained(self, model: NeuralDecisionTree) -> NeuralDecisionTree:
        return model.folded() if isinstance(model, SharedDecisionTree) else model

    def optimizers(self, model: NeuralDecisionTree) -> list[Optimizer]:
        options = self.options
        groups = [{"params": model.parameters(), "lr": options.learning_rate, "weight_decay": options.weight_decay}]
        if options.preset == "paper":
            return [make_optimizer(Adadelta, groups, rho=ADADELTA_DECAY)]
        return [make_optimizer(AdamW, groups)]

    def schedule(self, progress: float) -> float:
        return 1.0 if self.options.preset == "paper" else super().schedule(progress)

    def augment(self, x: Tensor) -> Tensor:
        return augmented(x, flip=self.options.flip, shift=self.options.augment)

    def loss(self, model: NeuralDecisionTree, batch: Rows, phase: int) -> Tensor:
        return model.loss(batch.x, batch.y, batch.weights)

    def finish(self, model: NeuralDecisionTree, rows: Rows) -> None:
        model.record_visits(batch.x for batch in rows.batches())

    def raw(self, model: NeuralDecisionTree, x: Tensor) -> Tensor:
        return model(x)

    def leaf_reach(self, model: NeuralDecisionTree, x: Tensor) -> Tensor:
        return F.one_hot(model.route(x), 2**model.depth).float()
