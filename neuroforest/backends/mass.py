"""A forest's output together with the rows that reach each leaf, from any back end's `forest`.

The leaves get one more channel. The gradient of that channel's sum, by the leaves, is the mass. With the mass's
gradient put in that channel, one backward pass then serves the output and the mass. This rests on forward keeping
only logits and reach, which do not depend on the leaves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.backends.arguments import ForestArgs, ForestGrads, ForestInputs, ForestNeeds
from neuroforest.backends.interface import Kept, Passes
from neuroforest.backends.shapes import ForestCall, output_shape

ONLY_LEAVES = ForestArgs(x=False, weight=False, bias=False, leaves=True, tree_weights=False)


def _one_wider(call: ForestCall) -> ForestCall:
    return call._replace(outputs=call.outputs + 1)


def _with_sum(grad: Tensor, call: ForestCall) -> Tensor:
    """The output's gradient, and in one more channel that of a sum over rows and trees."""
    return F.pad(grad, (0, 1), value=1 if call.per_tree else call.trees)


class WithMass(NamedTuple):
    """For fp32 and fp64, with no tree weights. Leaves may have no outputs, where the mass alone is wanted."""

    forest: Passes[ForestInputs, ForestCall]

    def forward(self, inputs: ForestInputs, call: ForestCall, kept: Kept) -> Tensor:
        zeros = inputs.x.new_zeros(output_shape(inputs.x, inputs.leaves, call.per_tree))
        inputs, wider = inputs._replace(leaves=F.pad(inputs.leaves, (0, 1))), _one_wider(call)
        out = self.forest.forward(inputs, wider, kept)[..., :-1] if call.outputs else zeros
        grads = self.forest.backward(_with_sum(zeros, call), inputs, wider, ONLY_LEAVES, kept or ())
        return torch.cat([_given(ForestArgs(*grads).leaves)[..., -1].flatten(), out.flatten()])

    def backward(
        self, grad: Tensor, inputs: ForestInputs, call: ForestCall, needs: ForestNeeds, kept: Sequence[Tensor]
    ) -> ForestGrads:
        places = inputs.leaves.shape[:-1]
        mass_grad, out_grad = grad[: places.numel()], grad[places.numel() :]
        out_grad = _with_sum(out_grad.view(output_shape(inputs.x, inputs.leaves, call.per_tree)), call)
        inputs = inputs._replace(leaves=torch.cat([inputs.leaves, mass_grad.view(*places, 1)], -1))
        grads = ForestArgs(*self.forest.backward(out_grad, inputs, _one_wider(call), needs, kept))
        return grads._replace(leaves=_given(grads.leaves)[..., :-1] if needs.leaves else None)


def _given(grad: Tensor | None) -> Tensor:
    assert grad is not None
    return grad


def with_mass(forest: Passes[ForestInputs, ForestCall]) -> Passes[ForestInputs, ForestCall]:
    passes = WithMass(forest)
    return Passes(passes.forward, passes.backward)
