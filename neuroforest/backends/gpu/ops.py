"""The forest ops' forward and backward functions, over one back end's kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.blocks import Tensors, backward_in_blocks, forward_in_blocks, rows_per_block
from neuroforest.backends.gates import HARD_GATES
from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.fused import FusedTier
from neuroforest.backends.gpu.mixing import Mixer, choose_mixer
from neuroforest.backends.gpu.one_path import one_path
from neuroforest.backends.gpu.protocol import Call, Kernels, Products
from neuroforest.backends.gpu.staged import StagedTier
from neuroforest.backends.shapes import empty_output, empty_reach, forest_sizes, output_dtype, output_shape
from neuroforest.backends.tensors import cast


def _call_of(rows: Tensor, leaves: Tensor, gate: int, per_tree: bool) -> Call:
    batch, heads, trees, depth, outputs = forest_sizes(rows, leaves)
    if per_tree:
        heads, trees = heads * trees, 1
    return Call(batch, heads, trees, depth, outputs, gate)


def _as_output(out: Tensor, rows: Tensor, leaves: Tensor, per_tree: bool, dtype: torch.dtype) -> Tensor:
    shape = output_shape(rows, leaves, per_tree)
    # Autograd forbids changing a Function's output in place if it is a view, so this must not look like one.
    return cast(out if out.shape == shape else out.view(shape).detach(), dtype)


def _shaped_like(grads: Tensors, inputs: Tensors) -> Tensors:
    return [
        grad if grad is None or like is None or grad.shape == like.shape else grad.view(like.shape)
        for grad, like in zip(grads, inputs)
    ]


def _zeros_like(inputs: Tensors, needs: Sequence[bool]) -> Tensors:
    return [torch.zeros_like(like) if need and like is not None else None for like, need in zip(inputs, needs)]


class ForestOp:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def _tier(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, leaves: Tensor, call: Call, products: Products
    ) -> FusedTier | StagedTier:
        tier = FusedTier if self.kernels.fused_fits(x, call, products) else StagedTier
        return tier(self.kernels, weight, bias, leaves, call, products)

    def forward(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        leaves: Tensor,
        tree_weights: Tensor | None,
        gate: int,
        per_tree: bool,
        autocast: torch.dtype | None,
        kept: list[Tensor] | None,
    ) -> Tensor:
        call, dtype = _call_of(x, leaves, gate, per_tree), output_dtype(x, autocast)
        products = Products(autocast or x.dtype, tree_weights is not None)
        if not call.rows:
            return empty_output(x, leaves, per_tree, autocast)
        if gate in HARD_GATES and kept is None:
            splits = cast(weight, products.dtype), cast(bias, products.dtype)

            def follow(rows: Tensor, ends: Tensor, shares: Tensor, call: Call) -> None:
                self.kernels.follow_splits(cast(rows, products.dtype), *splits, ends, shares, call)

            out = one_path(follow, x, leaves, tree_weights, call)
        else:
            tier = self._tier(x, weight, bias, leaves, call, products)
            kept = kept if call.rows <= tier.block_rows else None
            out = forward_in_blocks(tier.forward, (x, tree_weights), tier.block_rows, dtype, kept)
        return _as_output(out, x, leaves, per_tree, dtype)

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        leaves: Tensor,
        tree_weights: Tensor | None,
        gate: int,
        per_tree: bool,
        autocast: torch.dtype | None,
        needs: Sequence[bool],
        kept: Sequence[Tensor],
    ) -> Tensors:
        call, inputs = _call_of(x, leaves, gate, per_tree), (x, weight, bias, leaves, tree_weights)
        if not call.rows:
            return _zeros_like(inputs, needs)
        tier = self._tier(x, weight, bias, leaves, call, Products(autocast or x.dtype, tree_weights is not None))
        dx, dweights, *others = backward_in_blocks(tier.backward, (grad, x, tree_weights), tier.block_rows, needs, kept)
        return _shaped_like((dx, *others, dweights), inputs)


class LogitsOp:
    """`forest_from_logits` or `oblivious_forest`."""

    def __init__(self, kernels: Kernels, oblivious: bool) -> None:
        self.kernels = kernels
        self.oblivious = oblivious

    def _mixer(self, leaves: Tensor, call: Call, dtype: torch.dtype, weights: Tensor | None) -> tuple[Mixer, int]:
        mixer = choose_mixer(self.kernels, leaves, call, dtype, weights is not None, self.oblivious)
        return mixer, rows_per_block(mixer.per_row, leaves.numel())

    def _follow(self, logits: Tensor, ends: Tensor, shares: Tensor, call: Call) -> None:
        self.kernels.follow_logits(logits, ends, shares, call, self.oblivious)

    def forward(
        self,
        logits: Tensor,
        leaves: Tensor,
        tree_weights: Tensor | None,
        gate: int,
        per_tree: bool,
        autocast: torch.dtype | None,
        kept: list[Tensor] | None,
    ) -> Tensor:
        call, dtype = _call_of(logits, leaves, gate, per_tree), output_dtype(logits, autocast)
        if not call.rows:
            return empty_output(logits, leaves, per_tree, autocast)
        if gate in HARD_GATES and kept is None:
            out = one_path(self._follow, logits, leaves, tree_weights, call)
        else:
            mixer, size = self._mixer(leaves, call, autocast or logits.dtype, tree_weights)
            out = forward_in_blocks(mixer.forward, (logits, tree_weights), size, dtype)
        return _as_output(out, logits, leaves, per_tree, dtype)

    def backward(
        self,
        grad: Tensor,
        logits: Tensor,
        leaves: Tensor,
        tree_weights: Tensor | None,
        gate: int,
        per_tree: bool,
        autocast: torch.dtype | None,
        needs: Sequence[bool],
        kept: Sequence[Tensor],
    ) -> Tensors:
        call, inputs = _call_of(logits, leaves, gate, per_tree), (logits, leaves, tree_weights)
        if not call.rows:
            return _zeros_like(inputs, needs)
        mixer, size = self._mixer(leaves, call, autocast or logits.dtype, tree_weights)
        wanted = (needs[0], needs[2], needs[1])
        dlogits, dweights, dleaves = backward_in_blocks(mixer.backward, (grad, logits, tree_weights), size, wanted)
        return _shaped_like((dlogits, dleaves, dweights), inputs)


class ReachOp:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    @staticmethod
    def _call_of(logits: Tensor, gate: int) -> Call:
        rows, trees, nodes = logits.shape
        return Call(rows, 1, trees, nodes.bit_length(), 1, gate)

    def forward(self, logits: Tensor, gate: int, autocast: torch.dtype | None, kept: list[Tensor] | None) -> Tensor:
        if not len(logits):
            return empty_reach(logits, autocast)
        return paths.reach(self.kernels, logits, None, self._call_of(logits, gate), output_dtype(logits, autocast))

    def backward(
        self,
        grad: Tensor,
        logits: Tensor,
        gate: int,
        autocast: torch.dtype | None,
        needs: Sequence[bool],
        kept: Sequence[Tensor],
    ) -> Tensors:
        dlogits = torch.empty_like(logits)
        if len(logits):
            paths.reach_backward(self.kernels, grad, logits, None, dlogits, self._call_of(logits, gate), False)
        return [dlogits]


def forest_functions(kernels: Kernels) -> dict[str, object]:
    """What a back end's `forest` module must hold, by name."""
    ops: dict[str, ForestOp | LogitsOp | ReachOp] = {
        "forest": ForestOp(kernels),
        "forest_from_logits": LogitsOp(kernels, oblivious=False),
        "oblivious_forest": LogitsOp(kernels, oblivious=True),
        "leaf_reach": ReachOp(kernels),
    }
    return {f"{name}_{way}": getattr(op, way) for name, op in ops.items() for way in ("forward", "backward")}
