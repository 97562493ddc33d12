"""The forest ops' forward and backward functions, over one back end's kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest.backends.arguments import (
    LOGITS_BY_ROW,
    ForestArgs,
    ForestGrads,
    ForestInputs,
    ForestNeeds,
    LogitsArgs,
    LogitsGrads,
    LogitsInputs,
    LogitsNeeds,
    ReachArgs,
)
from neuroforest.backends.blocks import backward_in_blocks, forward_in_blocks, rows_per_block
from neuroforest.backends.gates import HARD_GATES
from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.fused import FusedTier
from neuroforest.backends.gpu.mixers import choose_mixer
from neuroforest.backends.gpu.one_path import one_path, one_path_is_cheaper
from neuroforest.backends.gpu.path_tier import PathTier, paths_are_cheaper
from neuroforest.backends.gpu.protocol import Forest, Kernels, Products
from neuroforest.backends.interface import Kept, Tensors
from neuroforest.backends.mixing import Mixer
from neuroforest.backends.shapes import Call, ForestCall, empty_output, empty_reach, output_dtype
from neuroforest.backends.staged import StagedTier
from neuroforest.backends.tier import Tier, as_output, shaped_like
from neuroforest.backends.trace import note_tier

_Plan = tuple[Call, Products, bool]  # and whether the fused kernels take it


def _products(rows: Tensor, tree_weights: Tensor | None, call: ForestCall) -> Products:
    return Products(call.autocast or rows.dtype, tree_weights is not None)


def _zeros_like(inputs: Tensors, needs: Sequence[bool]) -> Tensors:
    return [torch.zeros_like(like) if need and like is not None else None for like, need in zip(inputs, needs)]


class ForestOp:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def _plan(self, inputs: ForestInputs, call: ForestCall) -> _Plan:
        means, products = call.as_means(), _products(inputs.x, inputs.tree_weights, call)
        return means, products, self.kernels.fused_fits(inputs.x, means, products)

    def _dense_tier(self, inputs: ForestInputs, plan: _Plan) -> Tier:
        means, products, fused = plan
        if fused:
            return FusedTier(self.kernels, inputs, means, products)
        mixer = choose_mixer(self.kernels, inputs.leaves, means, products, oblivious=False)
        return StagedTier(inputs, mixer, products.dtype)

    def _tier(self, inputs: ForestInputs, call: ForestCall) -> Tier:
        """For all but hard trees' inference."""
        plan = means, products, fused = self._plan(inputs, call)
        has_paths = call.gate in HARD_GATES and self.kernels.path_backward is not None
        if has_paths and paths_are_cheaper(call.features, means, products.dtype, fused):
            return PathTier(self.kernels, inputs, means, products.dtype)
        return self._dense_tier(inputs, plan)

    def _hard_inference(self, inputs: ForestInputs, call: ForestCall) -> Tensor:
        plan = means, products, fused = self._plan(inputs, call)
        if one_path_is_cheaper(call.features, means, products.dtype, fused):
            return PathTier(self.kernels, inputs, means, products.dtype).forward(inputs, call, None)
        # A tier multiplies what a row does not visit by 0, so a NaN or an infinity there would reach its output.
        out = self._dense_tier(inputs, plan).forward(inputs, call, None)
        self.kernels.retrace(Forest(*inputs), out, means)
        return out

    def forward(self, inputs: ForestInputs, call: ForestCall, kept: Kept) -> Tensor:
        if not call.rows:
            return empty_output(inputs.x, inputs.leaves, call.per_tree, call.autocast)
        if call.gate in HARD_GATES and kept is None:
            return self._hard_inference(inputs, call)
        return self._tier(inputs, call).forward(inputs, call, kept)

    def backward(
        self, grad: Tensor, inputs: ForestInputs, call: ForestCall, needs: ForestNeeds, kept: Sequence[Tensor]
    ) -> ForestGrads:
        if not call.rows:
            return ForestArgs(*_zeros_like(inputs, needs))
        return self._tier(inputs, call).backward(grad, inputs, needs, kept)


class LogitsOp:
    """`forest_from_logits` or `oblivious_forest`."""

    def __init__(self, kernels: Kernels, oblivious: bool) -> None:
        self.kernels = kernels
        self.oblivious = oblivious

    def _mixer(self, inputs: LogitsInputs, call: ForestCall) -> tuple[Mixer, int]:
        products = _products(inputs.logits, inputs.tree_weights, call)
        mixer = choose_mixer(self.kernels, inputs.leaves, call.as_means(), products, self.oblivious)
        note_tier(mixer.name)
        return mixer, rows_per_block(mixer.per_row, inputs.leaves.numel())

    def _follow(self, logits: Tensor, ends: Tensor, shares: Tensor, block: Call) -> None:
        self.kernels.follow_logits(logits, ends, shares, block, self.oblivious)

    def forward(self, inputs: LogitsInputs, call: ForestCall, kept: Kept) -> Tensor:
        logits, leaves, tree_weights = inputs
        if not call.rows:
            return empty_output(logits, leaves, call.per_tree, call.autocast)
        if call.gate in HARD_GATES and kept is None:
            out = one_path(self._follow, logits, leaves, tree_weights, call.as_means())
        else:
            mixer, size = self._mixer(inputs, call)
            dtype = output_dtype(logits, call.autocast)
            out = forward_in_blocks(mixer.forward, (logits, tree_weights), size, dtype, None)
        return as_output(out, logits, leaves, call)

    def backward(
        self, grad: Tensor, inputs: LogitsInputs, call: ForestCall, needs: LogitsNeeds, kept: Sequence[Tensor]
    ) -> LogitsGrads:
        if not call.rows:
            return LogitsArgs(*_zeros_like(inputs, needs))
        mixer, size = self._mixer(inputs, call)
        by_row = grad, inputs.logits, inputs.tree_weights
        grads = backward_in_blocks(mixer.backward, by_row, size, LOGITS_BY_ROW, needs, ())
        return LogitsArgs(*shaped_like(grads, inputs))


class ReachOp:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def forward(self, inputs: ReachArgs[Tensor], call: ForestCall, kept: Kept) -> Tensor:
        if not call.rows:
            return empty_reach(inputs.logits, call.autocast)
        dtype = output_dtype(inputs.logits, call.autocast)
        return paths.reach(self.kernels, inputs.logits, None, call.as_means(), dtype)

    def backward(
        self, grad: Tensor, inputs: ReachArgs[Tensor], call: ForestCall, needs: object, kept: Sequence[Tensor]
    ) -> ReachArgs[Tensor]:
        dlogits = torch.empty_like(inputs.logits)
        if call.rows:
            paths.reach_backward(self.kernels, grad, inputs.logits, None, dlogits, call.as_means(), False)
        return ReachArgs(logits=dlogits)
