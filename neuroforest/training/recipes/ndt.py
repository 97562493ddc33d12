"""The Neural Decision Tree for tables and images (docs/ndt.md)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Adadelta, Adam, Optimizer

from neuroforest.models import NeuralDecisionTree
from neuroforest.models.ndt import DEFAULT_BALANCE, PRESETS
from neuroforest.training.augment import shift_at_random
from neuroforest.training.data import Rows
from neuroforest.training.optimizers import make_optimizer
from neuroforest.training.options import Options, option
from neuroforest.training.recipes.base import Recipe

CIFAR_SHAPE = (3, 32, 32)
MNIST_NETWORKS = {"depth": 2, "condition_sizes": (300,), "target_sizes": (300, 100)}
CIFAR_NETWORKS = {"depth": 4, "condition_sizes": (3000,), "target_sizes": (3000, 1000)}
TABLE_NETWORKS = {"depth": 2, "condition_sizes": (64,), "target_sizes": (128, 64)}
ADADELTA_DECAY = 0.6


@dataclass(kw_only=True)
class NDTOptions(Options):
    preset: str = option("'paper' is the literal method and its networks", "default", choices=PRESETS)
    depth: int = option("levels of conditions; 0 trains a single target network", most=16)
    condition_sizes: tuple[int, ...] = option("hidden sizes of each condition network", least=1)
    target_sizes: tuple[int, ...] = option("hidden sizes of each target network", least=1)
    dropout: float = option("after each hidden layer of the target networks", 0.0, most=0.99)
    augment: bool = option("move each image by a few pixels at random", False)
    gain_weight: float = option("weight of the information gain in the loss", 1.0)
    balance: float = option("reward for splitting a node's rows evenly")


class NDTRecipe(Recipe[NDTOptions, NeuralDecisionTree]):
    name = "ndt"
    options_type = NDTOptions
    kinds = ("table", "image")

    def defaults(self, given: NDTOptions) -> dict[str, Any]:
        task = self.task
        if given.augment and task.kind != "image":
            raise ValueError("augment moves pixels, and these inputs are not images")
        if given.preset == "paper":
            networks = CIFAR_NETWORKS if task.shape == CIFAR_SHAPE else MNIST_NETWORKS
            training = {"batch_size": 1000, "epochs": 60, "learning_rate": 1.0, "balance": 0.0}
            return {**networks, **training, "validation": 0.0, "autocast": False}
        is_image = task.kind == "image"
        return {
            **(MNIST_NETWORKS if is_image else TABLE_NETWORKS),
            "batch_size": min(max(task.rows // 16, 64), 500),
            "epochs": 40,
            "learning_rate": 0.002 if is_image else 0.005,
            "balance": DEFAULT_BALANCE,
            "validation": 0.0 if is_image or task.rows < 1000 else 0.1,
            "autocast": False,
        }

    def build(self) -> NeuralDecisionTree:
        options = self.options
        return NeuralDecisionTree(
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
        )

    def optimizers(self, model: NeuralDecisionTree) -> list[Optimizer]:
        groups = [{"params": model.parameters(), "lr": self.options.learning_rate}]
        if self.options.preset == "paper":
            return [make_optimizer(Adadelta, groups, rho=ADADELTA_DECAY)]
        return [make_optimizer(Adam, groups)]

    def schedule(self, progress: float) -> float:
        return 1.0 if self.options.preset == "paper" else super().schedule(progress)

    def augment(self, x: Tensor) -> Tensor:
        return shift_at_random(x) if self.options.augment else x

    def loss(self, model: NeuralDecisionTree, batch: Rows, phase: int) -> Tensor:
        return model.loss(batch.x, batch.y, batch.weights)

    def finish(self, model: NeuralDecisionTree, rows: Rows) -> None:
        model.record_visits(batch.x for batch in rows.batches())

    def raw(self, model: NeuralDecisionTree, x: Tensor) -> Tensor:
        return model(x)

    def leaf_reach(self, model: NeuralDecisionTree, x: Tensor) -> Tensor:
        return F.one_hot(model.route(x), 2**model.depth).float()
