"""One forest of oblique trees over warped columns (docs/tables.md)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from neuroforest import ops
from neuroforest.models import TableForest
from neuroforest.training.data import Rows
from neuroforest.training.objectives import Objective
from neuroforest.training.optimizers import make_optimizer
from neuroforest.training.options import Options, option
from neuroforest.training.recipes.base import Recipe

STEPS = 4000
INITIALIZATION_ROWS = 20_000


@dataclass(kw_only=True)
class ObliqueOptions(Options):
    trees: int = option("number of trees", 128, least=1)
    depth: int = option("levels of splits in each tree", 6, least=1, most=16)
    ramps: int = option("pieces in each numeric column's learned warp; 0 for no warp")
    noise: float = option("deviation of the noise added to standardised numbers in training", 0.15)
    weight_decay: float = option("decay of the split weights")
    sparsity: float = option("L1 penalty on the split weights, relative to their learning rate", 0.05)


class ObliqueRecipe(Recipe[ObliqueOptions, TableForest]):
    name = "oblique"
    options_type = ObliqueOptions
    regresses = True

    def defaults(self, given: ObliqueOptions) -> dict[str, Any]:
        rows = self.task.rows
        batch_size = given.batch_size or min(max(rows // 16, 16), 256)
        return {
            "batch_size": batch_size,
            "epochs": min(100, math.ceil(STEPS * batch_size / rows)),
            "learning_rate": 0.2 / math.sqrt(self.task.shape[0]),
            "validation": 0.0 if rows < 50 else 0.2 if rows < 5000 else 0.1,
            "autocast": False,
            "ramps": min(max(rows // 100, 2), 48),
            "weight_decay": 0.1 * max(1, 4000 / max(rows, 50)),
        }

    def build(self) -> TableForest:
        task, options = self.task, self.options
        return TableForest(
            task.shape[0],
            task.outputs,
            numbers=task.numbers,
            trees=options.trees,
            depth=options.depth,
            ramps=options.ramps,
            noise=options.noise,
        )

    def initialize(self, model: TableForest, rows: Rows) -> None:
        model.initialize_from(rows.sample(INITIALIZATION_ROWS).x)

    def optimizers(self, model: TableForest) -> list[Optimizer]:
        pace = self.options.learning_rate / self.defaults(self.options)["learning_rate"]  # the others keep in step
        leaves = pace * 0.003 * self.task.outputs**0.75
        return [oblique_optimizer(model, self.options, leaves=leaves, warp=pace * 0.005, scale=pace * 0.01)]

    def loss(self, model: TableForest, batch: Rows, phase: int) -> Tensor:
        return (self.objective.losses(model(batch.x), batch.y) * batch.weights).mean()

    def after_step(self, model: TableForest, optimizer: Optimizer) -> None:
        shrink_splits(model, optimizer, self.options.sparsity)

    def raw(self, model: TableForest, x: Tensor) -> Tensor:
        return model(x)

    def finish(self, model: TableForest, rows: Rows) -> None:
        put_telling_tree_first(model, self.options.trees, rows, self.objective)

    def leaf_reach(self, model: TableForest, x: Tensor) -> Tensor:
        return first_tree_reach(model, x)

    def split_features(self, model: TableForest) -> Tensor:
        return first_tree_weights(model)


def oblique_optimizer(
    model: TableForest, options: ObliqueOptions, *, leaves: float, warp: float, scale: float
) -> Optimizer:
    """The keywords are those parameters' learning rates."""
    rate, forest = options.learning_rate, model.forest
    groups = [
        {"params": [forest.weight], "lr": rate, "weight_decay": options.weight_decay},
        {"params": [forest.bias], "lr": rate},
        {"params": [forest.leaves], "lr": leaves},
        {"params": [model.warp.heights], "lr": warp},
        {"params": [model.scale], "lr": scale},
    ]
    return make_optimizer(AdamW, groups, betas=(0.9, 0.99), weight_decay=0.0)


def shrink_splits(model: TableForest, optimizer: Optimizer, sparsity: float) -> None:
    threshold = sparsity * optimizer.param_groups[0]["lr"]
    model.forest.weight.sub_(model.forest.weight.clamp(-threshold, threshold))


def put_telling_tree_first(model: TableForest, trees: int, rows: Rows, objective: Objective) -> None:
    """For drawing: of the first `trees`, the one whose top levels explain most of the targets' variance."""
    batch = rows.batch(slice(None, None, len(rows) // 512 + 1))
    forest = model.forest
    reach = _reach(model, batch.x, slice(trees), slice(2 ** min(forest.depth, 4) - 1))
    sums = torch.einsum("btl,bc->tlc", reach, objective.expected(batch.y))
    explained = sums.square().sum(dim=2) / (reach.sum(dim=0) + 1e-6)
    order = explained.sum(dim=1).argsort(descending=True)
    for parameter in forest.parameters():
        parameter[:trees] = parameter[order]


def first_tree_reach(model: TableForest, x: Tensor) -> Tensor:
    return _reach(model, x, slice(1), slice(None))[:, 0]


def first_tree_weights(model: TableForest) -> Tensor:
    return model.forest.weight[0] * model.scale.flatten()[: model.forest.in_features]


def _reach(model: TableForest, x: Tensor, trees: slice, nodes: slice) -> Tensor:
    weight, bias = model.forest.weight, model.forest.bias
    assert bias is not None
    return ops.leaf_reach(torch.einsum("bf,tnf->btn", model.features(x), weight[trees, nodes]) + bias[trees, nodes])
