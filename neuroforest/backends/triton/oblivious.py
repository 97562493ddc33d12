"""Oblivious trees, which have one split per level.

A tile evaluates `depth` gates per row and tree, as [rows, subtrees]. A leaf's reach is then the product of the sides
that the bits of its number pick. Roots and logits are per whole tree, which past depth 6 spans several tiles.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from neuroforest.backends.gpu.protocol import Call, Mixture, MixtureGrads
from neuroforest.backends.triton import tiles
from neuroforest.backends.triton.gates import split, widen
from neuroforest.backends.triton.launch import kernel, launch, launch_in_parts, own_steps
from neuroforest.backends.triton.mix import divide_mixture
from neuroforest.backends.triton.products import as_product, product
from neuroforest.backends.triton.tiles import Block, Tile, Tiling

# Staging a few logits per row through shared memory costs more than it hides.
NO_PREFETCH: dict[str, Any] = {"num_stages": 1}


@triton.jit
def _whole_trees(tile: Tile, T: Tiling) -> Tile:
    """The tile with its trees in place of its subtrees."""
    ABOVE: tl.constexpr = T.depth - T.levels
    return Tile(tile.bundle, tile.first >> ABOVE, tile.present, tile.total >> ABOVE)


@triton.jit
def _leaf_numbers(tile: Tile, T: Tiling) -> tl.tensor:
    place = (tile.first & (2 ** (T.depth - T.levels) - 1)).to(tl.int32)
    return (place << T.levels) + tl.arange(0, 2**T.levels)[None, None, :]


@triton.jit
def _take_level(first: tl.tensor, mask: tl.tensor, leaf: tl.tensor, LEVEL: tl.constexpr, T: Tiling) -> tuple:
    """Per leaf, whether its path goes right on this level and how likely that turn is; and the gate's slope."""
    left, right, slope = split(widen(tl.load(first + LEVEL, mask, 0)), T.gate)
    goes_right = (leaf >> (T.depth - 1 - LEVEL) & 1) == 1
    return goes_right, tl.where(goes_right, right[:, :, None], left[:, :, None]), slope


@triton.jit
def _reach(
    logits: tl.tensor, roots: tl.tensor | None, block: Block, tile: Tile, WIDE: tl.constexpr, T: Tiling
) -> tl.tensor:
    whole, leaf = _whole_trees(tile, T), _leaf_numbers(tile, T)
    offsets, mask = tiles.find_roots(block, whole, T)
    ones = tl.reshape(as_product(tl.full([T.rows, tiles.SLOTS], 1, WIDE)), [T.rows, T.subtrees, 2**T.levels])
    reach = ones * tiles.load_roots(roots, block, whole, WIDE, T)[:, :, None]
    for level in tl.static_range(T.depth):
        _, turn, _ = _take_level(logits + offsets * T.depth, mask, leaf, level, T)
        reach = reach * turn
    return tl.reshape(reach, [T.rows, tiles.SLOTS])


@triton.jit
def _ascend(
    first: tl.tensor,
    mask: tl.tensor,
    leaf: tl.tensor,
    above: tl.tensor,
    value: tl.tensor,
    dz: tl.tensor,
    LEVEL: tl.constexpr,
    T: Tiling,
) -> tuple:
    """Multiplies `value` by the turns from LEVEL down, and adds those levels' gradients to dz [rows, trees, levels]."""
    if T.depth == LEVEL:
        return value, dz
    else:
        goes_right, turn, slope = _take_level(first, mask, leaf, LEVEL, T)
        below, dz = _ascend(first, mask, leaf, above * turn, value, dz, LEVEL + 1, T)
        found = slope * tl.sum(tl.where(goes_right, -above, above) * below, 2)
        return below * turn, tl.where(tl.arange(0, dz.shape[2])[None, None, :] == LEVEL, dz + found[:, :, None], dz)


@kernel
def oblivious_output(
    logits: tl.tensor,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    out: tl.tensor,
    T: Tiling,
) -> None:
    """A program keeps a block of rows, and walks the tiles of one bundle."""
    WIDE: tl.constexpr = leaves.dtype.element_ty
    block, bundle, begin, end = tiles.own_outputs(rows, trees, T)
    total = tl.zeros([T.rows, T.columns], WIDE)
    for index in range(begin, end):
        tile = tiles.find_tile(index, heads, trees, T)
        p = tiles.load_leaves(leaves, tile, tl.arange(0, tiles.SLOTS), T)
        total = product(_reach(logits, roots, block, tile, WIDE, T), p, total, T.exact)
    tiles.store_outputs(out, block, bundle, rows, heads, total / trees, T)


@kernel
def oblivious_row_gradients(
    logits: tl.tensor,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    grad: tl.tensor,
    dlogits: tl.tensor | None,
    droots: tl.tensor | None,
    PADDED_DEPTH: tl.constexpr,
    T: Tiling,
) -> None:
    """A program takes a block of rows, and one tile or all the tiles of one deep tree."""
    WIDE: tl.constexpr = leaves.dtype.element_ty
    SPAN: tl.constexpr = 2 ** (T.depth - T.levels)
    groups = tl.cdiv(heads, T.heads) * tiles.count_tiles(trees, T) // SPAN
    block, begin = tiles.find_block(tl.program_id(0) // groups, rows, T), tl.program_id(0) % groups * SPAN
    whole = _whole_trees(tiles.find_tile(begin, heads, trees, T), T)
    offsets, mask = tiles.find_roots(block, whole, T)
    above = tiles.load_roots(roots, block, whole, WIDE, T)[:, :, None]
    g = tiles.load_grad(grad, block, whole, heads, T).to(WIDE)
    dz = tl.zeros([T.rows, T.subtrees, PADDED_DEPTH], WIDE)
    dabove = tl.zeros([T.rows, T.subtrees], WIDE)
    for step in range(SPAN):
        tile = tiles.find_tile(begin + step, heads, trees, T)
        value = product(g, tl.trans(tiles.load_leaves(leaves, tile, tl.arange(0, tiles.SLOTS), T)), None, T.exact)
        value = tl.reshape(value, [T.rows, T.subtrees, 2**T.levels])
        below, dz = _ascend(logits + offsets * T.depth, mask, _leaf_numbers(tile, T), above, value, dz, 0, T)
        dabove += tl.sum(below, 2)
    tiles.store_roots(droots, block, whole, dabove / trees, T)
    if dlogits is not None:
        level = tl.arange(0, PADDED_DEPTH)[None, None, :]
        tl.store(dlogits + offsets[:, :, None] * T.depth + level, dz / trees, mask[:, :, None] & (level < T.depth))


@kernel
def oblivious_leaf_gradients(
    logits: tl.tensor,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    grad: tl.tensor,
    dleaves: tl.tensor,
    T: Tiling,
) -> None:
    """A program keeps a tile, and walks blocks of rows."""
    WIDE: tl.constexpr = leaves.dtype.element_ty
    tile = tiles.find_tile(tl.program_id(0), heads, trees, T)
    begin, end = own_steps(tiles.count_blocks(rows, T))
    dp = tl.zeros([tiles.SLOTS, T.columns], WIDE)
    for index in range(begin, end):
        block = tiles.find_block(index, rows, T)
        g = tiles.load_grad(grad, block, tile, heads, T).to(WIDE)
        dp = product(tl.trans(_reach(logits, roots, block, tile, WIDE, T)), g, dp, T.exact)
    tiles.store_leaves(dleaves, tile, tl.arange(0, tiles.SLOTS), dp / trees, T)


def oblivious_forward(mixture: Mixture, out: Tensor, call: Call) -> None:
    tiling, counts = divide_mixture(mixture.logits, call)
    inputs = (*mixture, call.rows, call.heads, call.trees)
    launch_in_parts(
        oblivious_output, counts.blocks * counts.bundles, counts.tiles, inputs, [out], T=tiling, **NO_PREFETCH
    )


def oblivious_backward(grad: Tensor, mixture: Mixture, grads: MixtureGrads, call: Call) -> None:
    dlogits, dleaves, droots = grads
    tiling, counts = divide_mixture(mixture.logits, call)
    inputs = (*mixture, call.rows, call.heads, call.trees, grad)
    if dlogits is not None or droots is not None:
        grid = (counts.blocks * counts.all_tiles >> (call.depth - tiling.levels.value),)
        padded_depth = 1 << (call.depth - 1).bit_length()
        launch(oblivious_row_gradients, grid, *inputs, dlogits, droots, padded_depth, tiling, **NO_PREFETCH)
    if dleaves is not None:
        launch_in_parts(
            oblivious_leaf_gradients, counts.all_tiles, counts.blocks, inputs, [dleaves], T=tiling, **NO_PREFETCH
        )
