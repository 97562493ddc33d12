"""A GPU's ways from one block of logits to outputs and back, and the choice among them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.arguments import LogitsArgs, LogitsGrads, LogitsNeeds
from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.protocol import Kernels, Mixture, MixtureGrads, Products
from neuroforest.backends.interface import Kept
from neuroforest.backends.mixing import Mixer, ProductMixer
from neuroforest.backends.shapes import Call
from neuroforest.backends.tensors import cast, empty_if, widened


class _InKernel(Mixer):
    """Few outputs: reach never leaves the kernel."""

    name = "mixed in the kernel"

    def __init__(self, kernels: Kernels, leaves: Tensor, call: Call) -> None:
        super().__init__(widened(leaves), call)
        self.kernels = kernels

    def empty_output(self, logits: Tensor, dtype: torch.dtype) -> Tensor:
        return logits.new_empty(logits.shape[0], self.call.heads, self.call.outputs, dtype=dtype)


class KernelMixer(_InKernel):
    def __init__(self, kernels: Kernels, leaves: Tensor, call: Call) -> None:
        super().__init__(kernels, leaves, call)
        self.per_row = paths.roots_per_row(call) if paths.is_deep(call) else 1

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        call, out = self.call_for(logits), self.empty_output(logits, dtype)
        roots = paths.find_roots(self.kernels, logits, weights, call)
        self.kernels.mix_forward(Mixture(logits, self.leaves, roots), out, call)
        return out

    def backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads:
        call = self.call_for(logits)
        roots = paths.find_roots(self.kernels, logits, weights, call)
        grads = MixtureGrads(
            logits=empty_if(needs.logits, logits),
            leaves=empty_if(needs.leaves, self.leaves),
            roots=paths.empty_root_gradient(roots, call, needs.logits, needs.tree_weights),
        )
        self.kernels.mix_backward(grad, Mixture(logits, self.leaves, roots), grads, call)
        dweights = paths.roots_backward(
            self.kernels, grads.roots, logits, weights, grads.logits, call, needs.tree_weights
        )
        return LogitsArgs(logits=grads.logits, leaves=grads.leaves, tree_weights=dweights)


class ObliviousMixer(_InKernel):
    per_row = 1

    def _mixture(self, logits: Tensor, weights: Tensor | None) -> Mixture:
        return Mixture(logits, self.leaves, cast(weights, self.leaves.dtype))

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        out = self.empty_output(logits, dtype)
        self.kernels.oblivious_forward(self._mixture(logits, weights), out, self.call_for(logits))
        return out

    def backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads:
        mixture = self._mixture(logits, weights)
        grads = MixtureGrads(*map(empty_if, needs, mixture))
        self.kernels.oblivious_backward(grad, mixture, grads, self.call_for(logits))
        return LogitsArgs(logits=grads.logits, leaves=grads.leaves, tree_weights=grads.roots)


class ObliviousProductMixer(ProductMixer):
    """Many outputs: an oblivious tree is an ordinary one whose nodes share their level's logit."""

    def _by_node(self, logits: Tensor) -> Tensor:
        levels = logits.split(1, -1)
        return torch.cat([level.expand(-1, -1, 1 << depth) for depth, level in enumerate(levels)], -1)

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype, kept: Kept) -> Tensor:
        return super().forward(self._by_node(logits), weights, dtype, kept)

    def backward(
        self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads:
        grads = super().backward(grad, self._by_node(widened(logits)), weights, needs, kept)
        if grads.logits is None:
            return grads
        levels = grads.logits.split([1 << depth for depth in range(self.call.depth)], -1)
        return grads._replace(logits=torch.stack([level.sum(-1) for level in levels], -1))


def choose_mixer(kernels: Kernels, leaves: Tensor, call: Call, products: Products, oblivious: bool) -> Mixer:
    if call.outputs <= (kernels.OBLIVIOUS_OUTPUTS if oblivious else kernels.MIX_OUTPUTS):
        return (ObliviousMixer if oblivious else KernelMixer)(kernels, leaves, call)
    mixer = ObliviousProductMixer if oblivious else ProductMixer
    return mixer(paths.KernelWalk(kernels), leaves, call, products.dtype, products.weighted)
