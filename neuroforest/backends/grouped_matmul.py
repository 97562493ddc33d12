"""rows @ weight[g], for weights laid out [G, in, out]. It needs no kernel of its own.

Read as [G, out, in], the same weights make a grouped_linear that runs the other way. Its gradient for the rows is this
product, and its output is this product's gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from neuroforest.backends.arguments import GroupedArgs, GroupedInputs
from neuroforest.backends.interface import Backend, Kept, Passes, Tensors
from neuroforest.backends.reference.grouped import grouped_linear
from neuroforest.backends.shapes import Autocast, GroupedCall, grouped_call


class MatmulArgs(NamedTuple):
    rows: Tensor  # [B, in], group after group
    weight: Tensor  # [G, in, out]
    offsets: Tensor  # [G + 1]


class _Mirror(NamedTuple):
    """`call` has the sizes of the grouped_linear."""

    linear: Passes[GroupedInputs, GroupedCall]

    def _gradient(self, name: str, out: Tensor, inputs: MatmulArgs, call: GroupedCall) -> Any:
        needs = GroupedArgs(*(field == name for field in GroupedArgs._fields))
        mirrored: GroupedInputs = GroupedArgs(out, inputs.weight, None, inputs.offsets)
        return getattr(self.linear.backward(inputs.rows.to(out.dtype), mirrored, call, needs, ()), name)

    def forward(self, inputs: MatmulArgs, call: GroupedCall, kept: Kept) -> Tensor:
        shape_only = inputs.rows.new_empty((), dtype=call.autocast).expand(call.rows, call.inputs)
        return self._gradient("rows", shape_only, inputs, call)

    def backward(
        self, grad: Tensor, inputs: MatmulArgs, call: GroupedCall, needs: Any, kept: Sequence[Tensor]
    ) -> Tensors:
        mirrored: GroupedInputs = GroupedArgs(grad, inputs.weight, None, inputs.offsets)
        rows_grad = self.linear.forward(mirrored, call, None) if needs.rows else None
        return rows_grad, self._gradient("weight", grad, inputs, call) if needs.weight else None, None


def passes(backend: Backend) -> Passes[MatmulArgs, GroupedCall]:
    mirror = _Mirror(backend.grouped_linear)
    return Passes(mirror.forward, mirror.backward)


def describe(rows: Tensor, weight: Tensor, offsets: Tensor, autocast: Autocast) -> GroupedCall:
    return grouped_call(rows, weight, None, offsets, autocast)


def reference(rows: Tensor, weight: Tensor, offsets: Tensor, autocast: Autocast) -> Tensor:
    return grouped_linear(rows, weight.mT, None, offsets, autocast)
