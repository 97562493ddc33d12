"""The fused tier of `forest`: one kernel, and for trees deeper than 6 a staged top that weighs their subtrees."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.affine import AffineSplits, needs_logits
from neuroforest.backends.arguments import ForestArgs, ForestGrads, ForestInputs, ForestNeeds
from neuroforest.backends.blocks import rows_per_block
from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.protocol import LONGEST_CHAIN, Forest, FusedGrads, Kernels, Products
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import Call
from neuroforest.backends.tensors import cast, empty_if
from neuroforest.backends.tier import Tier
from neuroforest.backends.trace import note_tier

# A kernel's scratch memory holds padded copies of x and grad, and their partial sums. As it has no other large
# temporary, that may be as much as several staged blocks.
PADDED_FEATURES = 48
PADDED_OUTPUTS = 16
BLOCKS = 4


class FusedTier(Tier):
    def __init__(self, kernels: Kernels, inputs: ForestInputs, call: Call, products: Products) -> None:
        self.kernels = kernels
        self.parameters = weight, bias, _ = inputs.weight, inputs.bias, inputs.leaves
        self.call = call
        self.products = products
        self.top: AffineSplits | None = None
        per_row = (2 * max(weight.shape[-1], PADDED_FEATURES) + call.heads * (PADDED_OUTPUTS + call.outputs)) // BLOCKS
        if kernels.STORES_CHAINS:
            chains = (call.heads * call.trees << call.depth) // LONGEST_CHAIN
            per_row += chains * (weight.shape[-1] + call.outputs) // BLOCKS
        if paths.is_deep(call):
            self.top_nodes = nodes = (1 << paths.top_of(call).depth) - 1
            self.top = AffineSplits(weight[..., :nodes, :], None if bias is None else bias[..., :nodes], torch.float32)
            per_row += paths.roots_per_row(call)
        note_tier("fused" if self.top is None else "fused under a staged top")
        self.block_rows = rows_per_block(per_row, weight.numel())

    def _start(self, x: Tensor, weights: Tensor | None) -> tuple[Call, Tensor | None, Forest]:
        """The call for these rows, the top's logits and the kernel's inputs."""
        call = self.call if x.shape[0] == self.call.rows else self.call._replace(rows=x.shape[0])
        if self.top is None:
            return call, None, Forest(x, *self.parameters, cast(weights, torch.float32))
        logits = self.top.logits(x)
        return call, logits, Forest(x, *self.parameters, paths.find_roots(self.kernels, logits, weights, call))

    def forward_block(self, x: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        call, _, forest = self._start(x, weights)
        out = x.new_empty(call.rows, call.heads * call.outputs, dtype=dtype)
        self.kernels.fused_forward(forest, out, call, self.products)
        return out

    def backward_block(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, needs: ForestNeeds, kept: Sequence[Tensor]
    ) -> ForestGrads:
        call, logits, forest = self._start(x, weights)
        grads = FusedGrads(
            x=empty_if(needs.x, x, None if logits is None else logits.dtype),
            weight=empty_if(needs.weight, forest.weight),
            bias=empty_if(needs.bias, forest.bias),
            leaves=empty_if(needs.leaves, forest.leaves),
            roots=paths.empty_root_gradient(forest.roots, call, needs_logits(needs), needs.tree_weights),
        )
        self.kernels.fused_backward(grad, forest, grads, call, self.products)
        if self.top is None or logits is None:
            return ForestArgs(*grads)

        dlogits = empty_if(needs_logits(needs), logits)
        dweights = paths.roots_backward(self.kernels, grads.roots, logits, weights, dlogits, call, needs.tree_weights)
        top = self.top.backward(dlogits, x, needs)
        if grads.x is not None and top.x is not None:
            grads.x.add_(top.x)
        if grads.weight is not None and top.weight is not None:
            grads.weight[..., : self.top_nodes, :] = top.weight
        if grads.bias is not None and top.bias is not None:
            grads.bias[..., : self.top_nodes] = top.bias
        return ForestArgs(grads.x, grads.weight, grads.bias, grads.leaves, dweights)
