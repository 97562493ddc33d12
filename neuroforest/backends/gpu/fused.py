"""The fused tier of `forest`: one kernel, and for trees deeper than 6 a staged top that weighs their subtrees."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.affine import AffineSplits
from neuroforest.backends.blocks import Tensors, rows_per_block
from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.protocol import Call, Forest, Kernels, Products
from neuroforest.backends.tensors import cast, empty_if

# A kernel's scratch memory holds padded copies of x and grad, and their partial sums. As it has no other large
# temporary, that may be as much as several staged blocks.
PADDED_FEATURES = 48
PADDED_OUTPUTS = 16
BLOCKS = 4


class FusedTier:
    def __init__(
        self, kernels: Kernels, weight: Tensor, bias: Tensor | None, leaves: Tensor, call: Call, products: Products
    ) -> None:
        self.kernels = kernels
        self.parameters = weight, bias, leaves
        self.call = call
        self.products = products
        self.top: AffineSplits | None = None
        per_row = (2 * max(weight.shape[-1], PADDED_FEATURES) + call.heads * (PADDED_OUTPUTS + call.outputs)) // BLOCKS
        if paths.is_deep(call):
            self.top_nodes = nodes = (1 << paths.top_of(call).depth) - 1
            self.top = AffineSplits(weight[..., :nodes, :], None if bias is None else bias[..., :nodes], torch.float32)
            per_row += paths.roots_per_row(call)
        self.block_rows = rows_per_block(per_row, weight.numel())

    def _start(self, x: Tensor, weights: Tensor | None) -> tuple[Call, Tensor | None, Forest]:
        """The call for these rows, the top's logits and the kernel's inputs."""
        call = self.call if x.shape[0] == self.call.rows else self.call._replace(rows=x.shape[0])
        if self.top is None:
            return call, None, Forest(x, *self.parameters, cast(weights, torch.float32))
        logits = self.top.logits(x)
        return call, logits, Forest(x, *self.parameters, paths.find_roots(self.kernels, logits, weights, call))

    def forward(self, x: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: list[Tensor] | None) -> Tensor:
        call, _, forest = self._start(x, weights)
        out = x.new_empty(call.rows, call.heads * call.outputs, dtype=dtype)
        self.kernels.fused_forward(forest, out, call, self.products)
        return out

    def backward(
        self, grad: Tensor, x: Tensor, weights: Tensor | None, needs: Sequence[bool], kept: Sequence[Tensor]
    ) -> Tensors:
        call, logits, forest = self._start(x, weights)
        for_splits = any(needs[:3])
        dx = empty_if(needs[0], x, None if logits is None else logits.dtype)
        dweight, dbias, dleaves = map(empty_if, needs[1:], self.parameters)
        droots = paths.empty_root_gradient(forest.roots, call, for_splits, needs[4])
        self.kernels.fused_backward(grad, forest, (dx, dweight, dbias, dleaves, droots), call, self.products)
        if self.top is None or logits is None:
            return dx, droots, dweight, dbias, dleaves

        dlogits = empty_if(for_splits, logits)
        dweights = paths.roots_backward(self.kernels, droots, logits, weights, dlogits, call, needs[4])
        top_dx, top_dweight, top_dbias = self.top.backward(dlogits, x, needs)
        if dx is not None and top_dx is not None:
            dx += top_dx
        if dweight is not None and top_dweight is not None:
            dweight[..., : self.top_nodes, :] = top_dweight
        if dbias is not None and top_dbias is not None:
            dbias[..., : self.top_nodes] = top_dbias
        return dx, dweights, dweight, dbias, dleaves
