"""Hard trees with no gradient: a row follows one path in each tree, and these kernels say where it ends.

Nodes are counted from 1 here, so that the children of n are 2n and 2n + 1.
"""

import triton
import triton.language as tl
from torch import Tensor

from neuroforest.backends.gpu.protocol import Call, Forest
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.triton.gates import widen
from neuroforest.backends.triton.launch import kernel, launch

PROGRAM_PATHS = 256  # when logits are given
PROGRAM_PRODUCTS = 2048  # rows times features, when they are not
WIDEST_STEP = 128  # features
RETRACE_STEP = 4  # features: this kernel nearly always has nothing to do, so it is kept small


@triton.jit
def _turn(node: tl.tensor, share: tl.tensor, z: tl.tensor) -> tuple:
    return 2 * node + tl.where(z > 0, 0, 1), tl.where(z == z, share, z)


@triton.jit
def _follow(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    row: tl.tensor,
    tree: tl.tensor,
    live: tl.tensor,
    F: tl.constexpr,
    DEPTH: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple:
    """Each live row's leaf, among those of all trees, and 1, or NaN where a logit on the way was."""
    WIDE: tl.constexpr = tl.float64 if x.dtype.element_ty == tl.float64 else tl.float32
    node, share = tl.full(row.shape, 1, tl.int32), tl.full(row.shape, 1, WIDE)
    for _ in range(DEPTH):
        split = tree * (2**DEPTH - 1) + node - 1
        terms = tl.zeros([row.shape[0], STEP], WIDE)
        for start in range(0, F, STEP):
            feature = start + tl.arange(0, STEP)[None, :]
            mask = live[:, None] & (feature < F)
            w = widen(tl.load(weight + split[:, None] * F + feature, mask, 0))
            terms += widen(tl.load(x + row[:, None] * F + feature, mask, 0)) * w
        z = tl.sum(terms, 1)
        if bias is not None:
            z += widen(tl.load(bias + split))
        node, share = _turn(node, share, z)
    return (tree - 1) * 2**DEPTH + node, share


@kernel
def paths_from_splits(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    ends: tl.tensor,
    shares: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    F: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """A program takes a block of rows down one tree. Its neighbours take the same tree, whose top stays in cache."""
    blocks = (rows - 1) // BLOCK + 1
    tree = (tl.program_id(0) // blocks).to(tl.int64)
    row = (tl.program_id(0) % blocks).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    leaf, share = _follow(x, weight, bias, row, tree, row < rows, F, DEPTH, STEP)
    path = row * heads * trees + tree
    tl.store(ends + path, leaf, row < rows)
    tl.store(shares + path, share / trees, row < rows)


@kernel
def paths_from_logits(
    logits: tl.tensor,
    ends: tl.tensor,
    shares: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    DEPTH: tl.constexpr,
    OBLIVIOUS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program takes a run of (row, tree) pairs."""
    all_trees = heads.to(tl.int64) * trees
    path = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = path < rows * all_trees
    node, share = tl.full([BLOCK], 1, tl.int32), tl.full([BLOCK], 1, shares.dtype.element_ty)
    for level in range(DEPTH):
        offsets = path * DEPTH + level if OBLIVIOUS else path * (2**DEPTH - 1) + node - 1
        node, share = _turn(node, share, widen(tl.load(logits + offsets, live, 0)))
    tl.store(ends + path, (path % all_trees - 1) * 2**DEPTH + node, live)
    tl.store(shares + path, share / trees, live)


@kernel
def retraced_outputs(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    leaves: tl.tensor,
    tree_weights: tl.tensor | None,
    out: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    F: tl.constexpr,
    C: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """A program takes a run of outputs. A row that holds a NaN stops after one tree."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    found = widen(tl.load(out + index, index < rows.to(tl.int64) * heads * C, 0))
    spoiled = (found != found) | (tl.abs(found) == float("inf"))
    total, live, step = tl.zeros_like(found), spoiled, 0
    while (step < trees) & (tl.max(live.to(tl.int32)) > 0):
        row, tree = index // C // heads, index // C % heads * trees + step
        leaf, share = _follow(x, weight, bias, row, tree, live, F, DEPTH, STEP)
        if tree_weights is not None:
            share *= widen(tl.load(tree_weights + row * heads * trees + tree, live, 0))
        total += share * widen(tl.load(leaves + leaf * C + index % C, live, 0))
        live &= total == total
        step += 1
    tl.store(out + index, total / trees, spoiled)


def follow_splits(x: Tensor, weight: Tensor, bias: Tensor | None, ends: Tensor, shares: Tensor, call: Call) -> None:
    features = x.shape[1]
    step = min(1 << (features - 1).bit_length(), WIDEST_STEP)
    block = min(PROGRAM_PRODUCTS // step, PROGRAM_PATHS)
    grid = (divide_up(call.rows, block) * call.heads * call.trees,)
    sizes = (call.rows, call.heads, call.trees, features, call.depth)
    launch(paths_from_splits, grid, x, weight, bias, ends, shares, *sizes, block, step)


def follow_logits(logits: Tensor, ends: Tensor, shares: Tensor, call: Call, oblivious: bool) -> None:
    grid = (divide_up(ends.numel(), PROGRAM_PATHS),)
    sizes = (call.rows, call.heads, call.trees, call.depth)
    launch(paths_from_logits, grid, logits, ends, shares, *sizes, oblivious, PROGRAM_PATHS)


def retrace(forest: Forest, out: Tensor, call: Call) -> None:
    grid = (divide_up(out.numel(), PROGRAM_PATHS),)
    sizes = (call.rows, call.heads, call.trees, forest.x.shape[1], call.outputs, call.depth)
    launch(retraced_outputs, grid, *forest, out, *sizes, PROGRAM_PATHS, RETRACE_STEP)
