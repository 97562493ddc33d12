"""Gates and paths alone, from logits in memory to reach in memory. A program walks a run of subtrees."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from neuroforest.backends.gpu.protocol import SUBTREE_DEPTH, Call
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.triton.gates import widen
from neuroforest.backends.triton.launch import launch
from neuroforest.backends.triton.walk import ascend, descend, gather, node_in_slot, scatter

PROGRAM_SLOTS = 2048


@triton.jit(do_not_specialize=["subtrees"])
def walk_subtrees(
    logits: tl.tensor,
    roots: tl.tensor | None,
    out: tl.tensor | None,
    grad: tl.tensor | None,
    dlogits: tl.tensor | None,
    droots: tl.tensor | None,
    subtrees: tl.int64,
    NODES: tl.constexpr,
    DEPTH: tl.constexpr,
    LEVELS: tl.constexpr,
    GATE: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Writes `out`, or given `grad` the gradients."""
    subtree = tl.program_id(0).to(tl.int64) * RUN + tl.arange(0, RUN)[:, None]
    slot = tl.arange(0, 2**LEVELS)[None, :]
    node, leaf = node_in_slot(subtree, slot, NODES, DEPTH, LEVELS), (subtree << LEVELS) + slot
    live = subtree < subtrees
    z = widen(gather(logits, node, live))
    above = tl.full([RUN, 1], 1, z.dtype) if roots is None else tl.load(roots + subtree, live, 0)
    if grad is None:
        tl.store(out + leaf, descend(z, above, LEVELS, GATE), live)
    else:
        _, dz, dabove = ascend(z, above, widen(tl.load(grad + leaf, live, 0)), LEVELS, GATE)
        if dlogits is not None:
            scatter(dlogits, node, dz, live & (slot > 0))
        if droots is not None:
            tl.store(droots + subtree, dabove, live)


def _walk(call: Call, logits: Tensor, *others: Any) -> None:
    levels = min(call.depth, SUBTREE_DEPTH)
    subtrees, run = call.rows * call.heads * call.trees << (call.depth - levels), PROGRAM_SLOTS >> levels
    grid = (divide_up(subtrees, run),)
    launch(walk_subtrees, grid, logits, *others, subtrees, logits.shape[-1], call.depth, levels, call.gate, run)


def reach_forward(logits: Tensor, roots: Tensor | None, out: Tensor, call: Call) -> None:
    _walk(call, logits, roots, out, None, None, None)


def reach_backward(
    grad: Tensor, logits: Tensor, roots: Tensor | None, dlogits: Tensor | None, droots: Tensor | None, call: Call
) -> None:
    _walk(call, logits, roots, None, grad, dlogits, droots)
