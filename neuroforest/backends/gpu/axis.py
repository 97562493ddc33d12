"""axis_forest composed of torch's own operations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from neuroforest.backends.arguments import AxisInputs, AxisNeeds
from neuroforest.backends.interface import Kept, Tensors
from neuroforest.backends.reference.axis import axis_forest
from neuroforest.backends.shapes import AxisCall


def forward(inputs: AxisInputs, call: AxisCall, kept: Kept) -> Tensor:
    return axis_forest(*inputs, call.depth, call.outputs - call.width, call.autocast)


def backward(grad: Tensor, inputs: AxisInputs, call: AxisCall, needs: AxisNeeds, kept: Sequence[Tensor]) -> Tensors:
    with torch.inference_mode(False), torch.enable_grad():
        free: Any = [t if t is None else t.detach().requires_grad_(need) for t, need in zip(inputs, needs)]
        wanted = [t for t, need in zip(free, needs) if need]
        grads = iter(torch.autograd.grad(forward(free, call, None), wanted, grad, materialize_grads=True))
    return [next(grads) if need else None for need in needs]
