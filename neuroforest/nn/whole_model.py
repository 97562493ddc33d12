"""Functions that act on every forest layer inside a model."""

import copy
from contextlib import ExitStack
from typing import Any, TypeVar

import torch
from torch import nn

from neuroforest.nn.axis import AxisForest
from neuroforest.nn.base import ForestLayer
from neuroforest.nn.forest import NeuralForest
from neuroforest.nn.oblivious import ObliviousForest

Model = TypeVar("Model", bound=nn.Module)


def one_path(model: Model) -> Model:
    """A frozen copy of `model` for inference, in which a row takes one path through each tree.

    Its forests have hard gates. With no gradient needed, the ops then visit `depth` nodes per tree. Unless the
    model was trained with hard gates this is another function, and can be far less accurate, above all in regression.
    """
    if not any(isinstance(module, ForestLayer | AxisForest) for module in model.modules()):
        raise ValueError(f"one_path found no forest layer in {type(model).__name__}")
    frozen = copy.deepcopy(model).requires_grad_(False)
    for module in frozen.modules():
        if isinstance(module, ForestLayer):
            module.gate = "hard"
        elif isinstance(module, AxisForest):
            module.harden()
    return frozen.eval()  # last, since a module may work out its splits there


def _has_thresholds(module: nn.Module) -> bool:
    return isinstance(module, ObliviousForest) or (isinstance(module, NeuralForest) and module.bias is not None)


@torch.no_grad()
def initialize_forests(model: nn.Module, *args: Any, **kwargs: Any) -> None:
    """Run model(*args, **kwargs) once, and call each forest's `initialize_from` on the input that reaches it.

    Like any initialisation, it belongs before torch.compile and DistributedDataParallel.
    """
    forests = [module for module in model.modules() if _has_thresholds(module)]
    if not forests:
        raise ValueError(f"initialize_forests found no forest with biases or thresholds in {type(model).__name__}")

    def initialize(forest: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        forest.initialize_from(args[0] if args else kwargs["x"])

    with ExitStack() as hooks:
        for forest in forests:
            hooks.enter_context(forest.register_forward_pre_hook(initialize, with_kwargs=True))
        model(*args, **kwargs)
