"""Checks of a saved model's description, which anyone may have edited, before anything is built from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from neuroforest.training.data import LOSSES, Task
from neuroforest.training.encoding import Encoder
from neuroforest.training.recipes.base import Recipe

SPARE_TENSORS = 256
SPARE_VALUES = 2**22
MOST_ACTIVATIONS = 2**28  # of the one row that GrCAN sends through its convolutions to size the next layer


def check_encoder(encoder: Encoder, task: Task) -> None:
    _check_numbers(encoder)
    if encoder.loss not in LOSSES or not 0 < encoder.quantile < 1:
        raise ValueError(f"there is no loss {encoder.loss!r} with a quantile of {encoder.quantile}")
    if np.shape(encoder.target_mean) != np.shape(encoder.target_deviation):
        raise ValueError("its targets' means and deviations differ in number")
    if encoder.multilabel and any(len(values) != 2 for values in encoder.classes or [[]]):
        raise ValueError("each of its labels needs two values")
    if (own := encoder.task(task.rows)) != task:
        raise ValueError(f"its encoder gives {own}, and its model takes {task}")


def _check_numbers(part: Any) -> None:
    """Every field that should hold numbers holds finite ones, and none that is divided by is 0."""
    for spec in fields(part):
        value = getattr(part, spec.name)
        items = value if isinstance(value, list) else [value]
        if spec.type in ("float", "list[float]", "float | list[float]"):
            least = 0 if spec.name.endswith(("deviation", "scales")) else -math.inf
            if not all(isinstance(item, int | float) and least < item < math.inf for item in items):
                raise ValueError(f"{spec.name} cannot be {str(value)[:40]}")
        for item in filter(is_dataclass, items):
            _check_numbers(item)


def build_for(recipe: Recipe, state: Mapping[str, Tensor]) -> nn.Module:
    """The recipe's model, holding `state`. Building stops before it outgrows that."""
    with _Allowance(2 * len(state) + SPARE_TENSORS, 2 * sum(map(Tensor.numel, state.values())) + SPARE_VALUES):
        model = recipe.build()
    model.load_state_dict(state)
    return model


class _Allowance(TorchFunctionMode):
    """Counts the tensors that this thread makes, and their values, before each is made."""

    def __init__(self, tensors: int, values: int) -> None:
        super().__init__()
        self.tensors, self.values = tensors, values

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_too_large = False
        if func in (torch.empty, torch.zeros, torch.ones, torch.full):
            self.tensors -= 1
            self.values -= math.prod(args[0] if args and isinstance(args[0], Sequence) else args)
            is_too_large = min(self.tensors, self.values) < 0
        elif func is torch.conv2d:
            is_too_large = args[0][0, 0].numel() * len(args[1]) > MOST_ACTIVATIONS
        if is_too_large:
            raise ValueError("its options and task make a far larger model than the weights hold")
        return func(*args, **(kwargs or {}))
