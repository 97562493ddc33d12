"""Ways from one block of logits to outputs and back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.protocol import Call, Gradients, Kernels, Mixture
from neuroforest.backends.tensors import cast, empty_if, wide_dtype

# Below this depth an average reach is well inside fp16's normal range.
FP16_DEPTH = 10


class Mixer(ABC):
    per_row: int  # numbers in the largest temporary

    def __init__(self, kernels: Kernels, leaves: Tensor, call: Call) -> None:
        self.kernels = kernels
        self.leaves = leaves
        self.call = call

    def call_for(self, logits: Tensor) -> Call:
        return self.call._replace(rows=logits.shape[0])

    def empty_output(self, logits: Tensor, dtype: torch.dtype) -> Tensor:
        return logits.new_empty(logits.shape[0], self.call.heads, self.call.outputs, dtype=dtype)

    @abstractmethod
    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor: ...

    @abstractmethod
    def backward(self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: Sequence[bool]) -> Gradients:
        """`needs` and the result are for logits, tree weights and leaves."""


class KernelMixer(Mixer):
    """Few outputs: reach never leaves the kernel."""

    def __init__(self, kernels: Kernels, leaves: Tensor, call: Call) -> None:
        super().__init__(kernels, cast(leaves, wide_dtype(leaves)), call)
        self.per_row = paths.roots_per_row(call) if paths.is_deep(call) else 1

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        call, out = self.call_for(logits), self.empty_output(logits, dtype)
        roots = paths.find_roots(self.kernels, logits, weights, call)
        self.kernels.mix_forward(Mixture(logits, self.leaves, roots), out, call)
        return out

    def backward(self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: Sequence[bool]) -> Gradients:
        call = self.call_for(logits)
        roots = paths.find_roots(self.kernels, logits, weights, call)
        dlogits, dleaves = empty_if(needs[0], logits), empty_if(needs[2], self.leaves)
        droots = paths.empty_root_gradient(roots, call, needs[0], needs[1])
        self.kernels.mix_backward(grad, Mixture(logits, self.leaves, roots), (dlogits, dleaves, droots), call)
        return dlogits, paths.roots_backward(self.kernels, droots, logits, weights, dlogits, call, needs[1]), dleaves


class ObliviousMixer(Mixer):
    per_row = 1

    def __init__(self, kernels: Kernels, leaves: Tensor, call: Call) -> None:
        super().__init__(kernels, cast(leaves, wide_dtype(leaves)), call)

    def _mixture(self, logits: Tensor, weights: Tensor | None) -> Mixture:
        return Mixture(logits, self.leaves, cast(weights, self.leaves.dtype))

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        out = self.empty_output(logits, dtype)
        self.kernels.oblivious_forward(self._mixture(logits, weights), out, self.call_for(logits))
        return out

    def backward(self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: Sequence[bool]) -> Gradients:
        mixture = self._mixture(logits, weights)
        dlogits, dweights, dleaves = map(empty_if, needs, (logits, mixture.roots, self.leaves))
        self.kernels.oblivious_backward(grad, mixture, (dlogits, dleaves, dweights), self.call_for(logits))
        return dlogits, dweights, dleaves


class ProductMixer(Mixer):
    """Many outputs: a kernel writes the reach, and torch multiplies it by the leaves."""

    def __init__(self, kernels: Kernels, leaves: Tensor, call: Call, dtype: torch.dtype, weighted: bool) -> None:
        if dtype == torch.float16 and (weighted or call.depth > FP16_DEPTH):
            dtype = torch.float32
        super().__init__(kernels, cast(leaves, dtype).view(call.heads, -1, call.outputs), call)
        self.per_row = call.heads * call.trees << call.depth

    def _by_head(self, rows: Tensor) -> Tensor:
        return rows.view(rows.shape[0], self.call.heads, -1).transpose(0, 1)

    def _reach(self, logits: Tensor, weights: Tensor | None) -> Tensor:
        return self._by_head(paths.reach(self.kernels, logits, weights, self.call_for(logits), self.leaves.dtype))

    def _mean(self, a: Tensor, b: Tensor) -> Tensor:
        # Dividing inside the product keeps an fp16 sum over trees from overflowing.
        return a.new_empty(a.shape[0], a.shape[1], b.shape[2]).baddbmm_(a, b, beta=0, alpha=1 / self.call.trees)

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        return cast(self._mean(self._reach(logits, weights), self.leaves).transpose(0, 1).contiguous(), dtype)

    def backward(self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: Sequence[bool]) -> Gradients:
        grad = self._by_head(cast(grad, self.leaves.dtype))
        dleaves = self._mean(self._reach(logits, weights).mT, grad) if needs[2] else None
        dlogits, dweights = empty_if(needs[0], logits), None
        if needs[0] or needs[1]:
            dreach = self._mean(grad, self.leaves.mT).transpose(0, 1).contiguous()
            call = self.call_for(logits)
            dweights = paths.reach_backward(self.kernels, dreach, logits, weights, dlogits, call, needs[1])
        return dlogits, dweights, dleaves


class ObliviousProductMixer(ProductMixer):
    """Many outputs: an oblivious tree is an ordinary one whose nodes share their level's logit."""

    def _by_node(self, logits: Tensor) -> Tensor:
        levels = logits.split(1, -1)
        return torch.cat([level.expand(-1, -1, 1 << depth) for depth, level in enumerate(levels)], -1)

    def forward(self, logits: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        return super().forward(self._by_node(logits), weights, dtype)

    def backward(self, grad: Tensor, logits: Tensor, weights: Tensor | None, needs: Sequence[bool]) -> Gradients:
        dlogits, *others = super().backward(grad, self._by_node(cast(logits, wide_dtype(logits))), weights, needs)
        if dlogits is not None:
            levels = dlogits.split([1 << depth for depth in range(self.call.depth)], -1)
            dlogits = torch.stack([level.sum(-1) for level in levels], -1)
        return dlogits, *others


def choose_mixer(
    kernels: Kernels, leaves: Tensor, call: Call, dtype: torch.dtype, weighted: bool, oblivious: bool
) -> Mixer:
    if call.outputs <= (kernels.OBLIVIOUS_OUTPUTS if oblivious else kernels.MIX_OUTPUTS):
        return (ObliviousMixer if oblivious else KernelMixer)(kernels, leaves, call)
    return (ObliviousProductMixer if oblivious else ProductMixer)(kernels, leaves, call, dtype, weighted)
