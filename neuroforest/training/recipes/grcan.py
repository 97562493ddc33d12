"""How GrCAN is trained."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import AdamW, Optimizer

from neuroforest.models.grcan import Architecture, GrCAN
from neuroforest.models.grcan.presets import ACTIVATIONS, PRESETS, preset_architecture
from neuroforest.nn.boosted import BOOST_STARTS, LEAF_KINDS
from neuroforest.ops.checks import MAX_DEPTH
from neuroforest.training import augment
from neuroforest.training.data import Kind, Rows
from neuroforest.training.optimizers import make_optimizer, warm_cosine
from neuroforest.training.options import Options, option
from neuroforest.training.recipes.base import Recipe

_MOST_CALIBRATED_ROWS = 4096

_PAPER = {"leaf_rate": 30.0, "weight_decay": 0.0, "cosine": True}
_DEFAULT = {"leaf_rate": 10.0, "weight_decay": 0.05, "cosine": True}
_TRAINING: dict[tuple[str, Kind], dict[str, Any]] = {  # `adapt` fills in each None
    ("paper", "image"): {**_PAPER, "epochs": 30},
    ("paper", "signal"): {**_PAPER, "epochs": 150},
    ("paper", "table"): {**_PAPER, "epochs": 200, "cosine": False},
    ("default", "image"): {**_DEFAULT, "epochs": 30, "flip": None, "shift": True},
    ("default", "signal"): {**_DEFAULT, "epochs": 100, "flip": None, "shift": None, "global_pool": None},
    ("default", "table"): {**_DEFAULT, "epochs": 100, "weight_decay": 0.3},
}


def _share_to_spare(rows: int) -> float:
    """One number needs few rows. A table that would miss even those gives none."""
    share = min(max(rows // 20, 25), 1000) / max(rows, 1)
    return share if share <= 0.1 else 0.0


@dataclass(kw_only=True)
class GrCANOptions(Options):
    preset: str = option("the values of all options not given", "default", choices=PRESETS)

    activation: str = option("of the autoencoder and the dense layers", choices=tuple(ACTIVATIONS))
    convolutions: int = option("encoder stages, each halving the size; 0 leaves out the autoencoder", most=16)
    repeats: int = option("convolutions in a stage", least=1)
    channels: int = option("channels of the first stage; each later one doubles them", least=1)
    kernel_size: int = option("size of a convolution; odd", least=1)
    batch_norm: bool = option("normalise before each activation")
    input_scale: float = option("factor on the inputs")
    reconstruction: float = option("weight of the reconstruction loss; 0 leaves out the decoder")
    global_pool: bool = option("average the code over its positions")
    dropout: float = option("share of the code dropped before the dense layers", most=0.99)
    dense_layers: int = option("layers between the code and the forests")
    width: int = option("units in a dense layer", least=1)
    trees: int = option("trees in a forest", least=1)
    depth: int = option("levels of splits", least=1, most=MAX_DEPTH)
    boost_modules: int = option("forests that correct the first; 0 gives CAN")
    rho: float = option("step of a boost module")
    leaves: str = option("what the first forest's leaves hold", choices=LEAF_KINDS)
    boost_from: str = option("the scores that boosting adds to", choices=BOOST_STARTS)
    per_tree_loss: bool = option("train each tree on its own log-loss")

    calibration: float = option(
        "share of the rows held out to fit the output's temperature, if there are no validation rows", most=0.5
    )
    update: str = option(
        "sequential steps the network and splits, the leaves, then each boost module",
        "joint",
        choices=("joint", "sequential"),
    )
    cosine: bool = option("warm the learning rate up, then lower it to zero")
    leaf_rate: float = option("the leaves' learning rate, as a multiple of the others'")
    weight_decay: float = option("AdamW's decay of all but the leaves")
    flip: bool = option("mirror images or negate signals at random; by default, if the labels survive it")
    shift: bool = option("move images or roll signals at random; by default, if the labels survive it")


class GrCANRecipe(Recipe[GrCANOptions, GrCAN]):
    name = "grcan"
    options_type = GrCANOptions
    kinds = ("table", "signal", "image")
    former_values: ClassVar[dict[str, Any]] = {"calibration": 0.0}

    def defaults(self, given: GrCANOptions) -> dict[str, Any]:
        task = self.task
        if task.kind == "table" and (given.flip or given.shift):
            raise ValueError("flip and shift apply to images and signals, and the data is a table")
        values = asdict(preset_architecture(given.preset, task.shape))
        values |= {"batch_size": min(200, max(task.rows // 10, 8)), "learning_rate": 0.003, "validation": 0.0}
        values |= {"autocast": task.kind != "table", "flip": False, "shift": False}
        values["per_tree_loss"] &= given.leaves != "logit"
        if given.per_tree_loss:
            values["leaves"] = "probability"
        if (given.boost_from or values["boost_from"]) == "probability":
            values["calibration"] = _share_to_spare(task.rows)
        return values | _TRAINING[given.preset, task.kind]

    def adapt(self, rows: Rows) -> None:
        if self.options.flip is None:
            self.options = replace(self.options, flip=augment.labels_survive_flips(rows))
        if self.options.shift is None:
            self.options = replace(self.options, shift=augment.labels_survive_rolls(rows))
        if self.options.global_pool is None:  # pooling, like rolling, forgets where a feature was
            self.options = replace(self.options, global_pool=self.options.shift)

    def build(self) -> GrCAN:
        settings = {field.name: getattr(self.options, field.name) for field in fields(Architecture)}
        return GrCAN(self.task.shape, self.task.outputs, **settings)

    def optimizers(self, model: GrCAN) -> list[Optimizer]:
        if self.options.update == "joint":
            return [self._optimizer(model, list(model.parameters()))]
        later = [[model.forest.base.leaves], *(list(head.parameters()) for head in model.forest.heads)]
        waiting = {parameter for phase in later for parameter in phase}
        first = [parameter for parameter in model.parameters() if parameter not in waiting]
        return [self._optimizer(model, phase) for phase in (first, *later)]

    def _optimizer(self, model: GrCAN, parameters: list[Parameter]) -> Optimizer:
        leaves = {parameter for name, parameter in model.named_parameters() if name.endswith("leaves")}
        rate, decay = self.options.learning_rate, self.options.weight_decay
        groups = [
            {"params": [p for p in parameters if p not in leaves], "lr": rate, "weight_decay": decay},
            {"params": [p for p in parameters if p in leaves], "lr": rate * self.options.leaf_rate, "weight_decay": 0},
        ]
        return make_optimizer(AdamW, groups)

    def schedule(self, progress: float) -> float:
        return warm_cosine(progress) if self.options.cosine else 1.0

    def augment(self, x: Tensor) -> Tensor:
        return augment.augmented(x, flip=self.options.flip, shift=self.options.shift)

    def loss(self, model: GrCAN, batch: Rows, phase: int) -> Tensor:
        if phase == 0:
            return model.loss(batch.x, batch.y, batch.weights)
        with torch.no_grad():  # later phases step only forests
            features = model.features(batch.x)
        return model.forest.loss(features, batch.y, batch.weights)

    def calibration_share(self) -> float:
        return self.options.calibration or 0.0

    def calibrate(self, model: GrCAN, rows: Rows) -> None:
        if self.options.calibration or self.options.boost_from == "probability":
            counted = rows.weights.cpu().nonzero()[:, 0]
            drawn = torch.randperm(len(counted), generator=torch.Generator().manual_seed(0))[:_MOST_CALIBRATED_ROWS]
            sample = rows.take(counted[drawn])
            features = torch.cat([model.features(batch.x) for batch in sample.batches(256)])
            model.forest.calibrate(features, sample.y.to(rows.device), sample.weights.to(rows.device))

    def raw(self, model: GrCAN, x: Tensor) -> Tensor:
        return model(x)

    def predict(self, model: GrCAN, x: Tensor) -> Tensor:
        return model(x).exp()

    def leaf_reach(self, model: GrCAN, x: Tensor) -> Tensor:
        return model.forest.base.leaf_reach(model.features(x))[:, 0]
