"""The fused tier: splits, gates, paths and leaves in one kernel, so that no logit or reach is ever in memory.

Backward recomputes them, in one pass that keeps rows and one that keeps a tile of parameters.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from neuroforest.backends.gpu.protocol import LONGEST_CHAIN, Call, Forest, FusedGrads, Products
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.tensors import allows_tf32, cast
from neuroforest.backends.triton import tiles
from neuroforest.backends.triton.launch import is_hopper, kernel, launch_in_parts, own_part, own_steps, store_sum
from neuroforest.backends.triton.products import product
from neuroforest.backends.triton.tiles import Tiling
from neuroforest.backends.triton.walk import ascend, column_slots, descend, to_columns, to_slots

BLOCK_ROWS = 64
ROWS_PER_WARP = 16
MOST_PARTS = 65535  # that a grid can have

# Wider tiles spill registers badly, and go to the staged tier. Hopper multiplies straight from shared memory, and so
# takes twice these widths. Other cards then stay within 99 KB of it.
MOST_FEATURES = {torch.bfloat16: 128, torch.float16: 64, torch.float32: 32}


@triton.jit
def _load_rows(matrix: tl.tensor, row: tl.tensor, live: tl.tensor, F: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    feature = tl.arange(0, WIDTH)[None, :]
    return tl.load(matrix + row * F + feature, live & (feature < F), 0)


@triton.jit
def _store_rows(matrix: tl.tensor, row: tl.tensor, live: tl.tensor, t: tl.tensor, F: tl.constexpr) -> None:
    feature = tl.arange(0, t.shape[1])[None, :]
    store_sum(matrix, row * F + feature, t, live & (feature < F))


@triton.jit
def _load_splits(
    weight: tl.tensor, bias: tl.tensor | None, node: tl.tensor, F: tl.constexpr, WIDTH: tl.constexpr
) -> tuple:
    b = tl.zeros(node.shape, tl.float32) if bias is None else tl.load(bias + node).to(tl.float32)
    return _load_rows(weight, node[:, None], True, F, WIDTH), b[None, :]


@triton.jit
def _logits(x: tl.tensor, w: tl.tensor, b: tl.tensor, T: Tiling) -> tl.tensor:
    return to_slots(product(x, tl.trans(w), None, T.exact) + b)


@triton.jit
def _values(g: tl.tensor, p: tl.tensor, T: Tiling) -> tl.tensor:
    return to_slots(product(g, tl.trans(p), None, T.exact))


@triton.jit
def _fold_rows(t: tl.tensor) -> tl.tensor:
    """Adds the two rows of a product that each thread holds, so that a running sum takes half the registers."""
    return tl.sum(tl.reshape(t, [t.shape[0] // 16, 2, 8, t.shape[1]]), 1)


@kernel
def fused_output(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    out: tl.tensor,
    F: tl.constexpr,
    WIDTH: tl.constexpr,
    T: Tiling,
) -> None:
    """A program keeps a block of rows, and walks the tiles of one bundle."""
    block, bundle, begin, end = tiles.own_outputs(rows, trees, T)
    slot = column_slots()
    kept = _load_rows(x, block.row, block.live, F, WIDTH)
    total = tl.zeros([T.rows, T.columns], tl.float32)
    for index in range(begin, end):
        tile = tiles.find_tile(index, heads, trees, T)
        node, _ = tiles.find_nodes(tile, slot, T)
        w, b = _load_splits(weight, bias, node, F, WIDTH)
        above = tiles.load_roots(roots, block, tile, tl.float32, T)
        reach = descend(_logits(kept, w, b, T), above, T.levels, T.gate)
        total = product(to_columns(reach), tiles.load_leaves(leaves, tile, slot, T), total, T.exact)
    tiles.store_outputs(out, block, bundle, rows, heads, total / trees, T)


@kernel
def fused_row_gradients(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    grad: tl.tensor,
    droots: tl.tensor | None,
    dx: tl.tensor | None,
    F: tl.constexpr,
    WIDTH: tl.constexpr,
    T: Tiling,
) -> None:
    """A program keeps a block of rows, and walks the tiles of every bundle."""
    block = tiles.find_block(tl.program_id(0), rows, T)
    begin, end = own_steps(tl.cdiv(heads, T.heads) * tiles.count_tiles(trees, T))
    slot = column_slots()
    kept = _load_rows(x, block.row, block.live, F, WIDTH)
    total = tl.zeros([T.rows, WIDTH], tl.float32)
    for index in range(begin, end):
        tile = tiles.find_tile(index, heads, trees, T)
        node, _ = tiles.find_nodes(tile, slot, T)
        w, b = _load_splits(weight, bias, node, F, WIDTH)
        above = tiles.load_roots(roots, block, tile, tl.float32, T)
        value = _values(tiles.load_grad(grad, block, tile, heads, T), tiles.load_leaves(leaves, tile, slot, T), T)
        _, dz, dabove = ascend(_logits(kept, w, b, T), above, value, T.levels, T.gate)
        tiles.store_roots(droots, block, tile, dabove / trees, T)
        if dx is not None:
            total = product(to_columns(dz), w, total, T.exact)
    if dx is not None:
        _store_rows(dx, own_part() * rows + block.row, block.live, total / trees, F)


@kernel
def fused_parameter_gradients(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    grad: tl.tensor,
    dweight: tl.tensor | None,
    dbias: tl.tensor | None,
    dleaves: tl.tensor | None,
    F: tl.constexpr,
    WIDTH: tl.constexpr,
    T: Tiling,
) -> None:
    """A program keeps a tile, and walks blocks of rows. The compiler drops the sums that are never stored."""
    tile = tiles.find_tile(tl.program_id(0), heads, trees, T)
    begin, end = own_steps(tiles.count_blocks(rows, T))
    slot = column_slots()
    node, is_node = tiles.find_nodes(tile, slot, T)
    w, b = _load_splits(weight, bias, node, F, WIDTH)
    p = tiles.load_leaves(leaves, tile, slot, T)
    dw = tl.zeros(w.shape, tl.float32)
    db = _fold_rows(tl.zeros([T.rows, tiles.SLOTS], tl.float32))
    dp = tl.zeros(p.shape, tl.float32)
    for index in range(begin, end):
        block = tiles.find_block(index, rows, T)
        streamed, g = _load_rows(x, block.row, block.live, F, WIDTH), tiles.load_grad(grad, block, tile, heads, T)
        above = tiles.load_roots(roots, block, tile, tl.float32, T)
        reach, dz, _ = ascend(_logits(streamed, w, b, T), above, _values(g, p, T), T.levels, T.gate)
        dz = to_columns(dz)
        db += _fold_rows(dz)
        dw = product(tl.trans(dz), streamed, dw, T.exact)
        dp = product(tl.trans(to_columns(reach)), g, dp, T.exact)
    node += own_part() * tiles.count_nodes(tile, T)
    if dweight is not None:
        _store_rows(dweight, node[:, None], is_node[:, None], dw / trees, F)
    if dbias is not None:
        store_sum(dbias, node, tl.sum(tl.sum(db, 1), 0) / trees, is_node)
    if dleaves is not None:
        tiles.store_leaves(dleaves, tile, slot, dp / trees, T)


def fused_fits(x: Tensor, call: Call, products: Products) -> bool:
    most_features = MOST_FEATURES.get(products.dtype, 0) * (2 if is_hopper(x.device) else 1)
    return 0 < x.shape[1] <= most_features and call.outputs <= tiles.MOST_OUTPUTS


def _inputs(forest: Forest, call: Call, dtype: torch.dtype) -> tuple[Any, ...]:
    """The arguments that all three kernels start with."""
    x, weight, bias, leaves, roots = forest
    return cast(x, dtype), cast(weight, dtype), bias, cast(leaves, dtype), roots, call.rows, call.heads, call.trees


def _plan(x: Tensor, call: Call, dtype: torch.dtype, for_dx: bool = False) -> tuple[tiles.Counts, dict[str, Any]]:
    width = tiles.product_width(x.shape[1])
    # Except on Hopper, Triton spreads a product that is wider than tall over warps by column, cutting the walk apart.
    block_rows = max(BLOCK_ROWS, width) if for_dx and not is_hopper(x.device) else BLOCK_ROWS
    exact = dtype == torch.float32 and not allows_tf32(dtype)
    tiling, counts = tiles.divide(call, block_rows, exact)
    launch_options = {"num_warps": block_rows // ROWS_PER_WARP, "num_stages": 2}
    return counts, {"F": x.shape[1], "WIDTH": width, "T": tiling, **launch_options}


def _launch(
    function: Any, programs: int, steps: int, inputs: Sequence[Any], sums: Sequence[Tensor | None], **options: Any
) -> None:
    """A step adds 64 terms to each sum, and no part may be longer than a chain."""
    chains = min(divide_up(steps * BLOCK_ROWS, LONGEST_CHAIN), MOST_PARTS)
    launch_in_parts(function, programs, steps, inputs, sums, chains, **options)


def fused_forward(forest: Forest, out: Tensor, call: Call, products: Products) -> None:
    inputs = _inputs(forest, call, products.dtype)
    counts, options = _plan(forest.x, call, products.dtype)
    _launch(fused_output, counts.blocks * counts.bundles, counts.tiles, inputs, [out], **options)


def fused_backward(grad: Tensor, forest: Forest, grads: FusedGrads, call: Call, products: Products) -> None:
    dx, *parameters, droots = grads
    inputs = (*_inputs(forest, call, products.dtype), cast(grad, products.dtype))
    if dx is not None or droots is not None:
        counts, options = _plan(forest.x, call, products.dtype, for_dx=dx is not None)
        _launch(fused_row_gradients, counts.blocks, counts.all_tiles, (*inputs, droots), [dx], **options)
    if any(wanted is not None for wanted in parameters):
        counts, options = _plan(forest.x, call, products.dtype)
        _launch(fused_parameter_gradients, counts.all_tiles, counts.blocks, inputs, parameters, **options)
