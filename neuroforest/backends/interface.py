"""What the cpu, cuda and triton back ends supply. The reference has one differentiable function per op instead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from neuroforest.backends.arguments import (
    AllocateArgs,
    AxisInputs,
    EntmaxArgs,
    ForestInputs,
    GroupedInputs,
    LogitsInputs,
    PartitionArgs,
    PermuteArgs,
    ReachArgs,
    SplitsInputs,
)
from neuroforest.backends.shapes import (
    AllocateCall,
    AxisCall,
    EntmaxCall,
    ForestCall,
    GroupedCall,
    PartitionCall,
    PermuteCall,
)

Inputs = TypeVar("Inputs")
Sizes = TypeVar("Sizes")
Tensors = Sequence[Tensor | None]
Kept = list[Tensor] | None

# The one reason for a missing back end that is the user's own choice, and so earns no warning.
NOT_BUILT = "the package was built without nvcc"


def _no_gradient(*arguments: Any) -> Tensors:
    raise TypeError("this op has no floating input, and so no gradient")


@dataclass(frozen=True)
class Passes(Generic[Inputs, Sizes]):
    """forward(inputs, call, kept) gives the output, and backward(grad, inputs, call, needs, kept) the gradients.

    Tensors arrive checked and contiguous, with autocast and gradients off. On a GPU back end, all but indices
    start on a 16-byte boundary. In forward, `kept` is a list that takes whatever backward could reuse, or None;
    backward must also work when it comes back empty. `needs` and the gradients are records like `inputs`.
    A gradient may come back in any floating dtype. What `forest` keeps must not depend on the leaves: see mass.py.
    """

    forward: Callable[[Inputs, Sizes, Kept], Tensor]
    backward: Callable[[Tensor, Inputs, Sizes, Any, Sequence[Tensor]], Tensors] = _no_gradient


@dataclass(frozen=True, kw_only=True)
class Backend:
    forest: Passes[ForestInputs, ForestCall]
    forest_from_logits: Passes[LogitsInputs, ForestCall]
    oblivious_forest: Passes[LogitsInputs, ForestCall]
    leaf_reach: Passes[ReachArgs[Tensor], ForestCall]
    leaf_index: Passes[SplitsInputs, ForestCall]
    axis_forest: Passes[AxisInputs, AxisCall]
    entmax: Passes[EntmaxArgs[Tensor], EntmaxCall]
    partition: Passes[PartitionArgs[Tensor], PartitionCall]
    permute_rows: Passes[PermuteArgs[Tensor], PermuteCall]
    allocate_batch: Passes[AllocateArgs[Tensor], AllocateCall]
    grouped_linear: Passes[GroupedInputs, GroupedCall]
    native: Callable[[], Any]  # gives the compiled module, or None
