"""The staged tier with few outputs: logits come from memory, and reach never leaves the kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from neuroforest.backends.gpu.protocol import Call, Mixture, MixtureGrads
from neuroforest.backends.triton import tiles
from neuroforest.backends.triton.launch import kernel, launch_in_parts, own_steps
from neuroforest.backends.triton.products import as_product, product
from neuroforest.backends.triton.tiles import Block, Tile, Tiling
from neuroforest.backends.triton.walk import ascend, column_slots, descend, gather, scatter, to_columns, to_slots

BLOCK_ROWS = 64
FP64_BLOCK_ROWS = 8  # its products are spelled out in registers


def divide_mixture(logits: Tensor, call: Call) -> tuple[Tiling, tiles.Counts]:
    block_rows = FP64_BLOCK_ROWS if logits.dtype == torch.float64 else BLOCK_ROWS
    return tiles.divide(call, block_rows, exact=logits.dtype != torch.bfloat16)


@triton.jit
def _find_logits(block: Block, tile: Tile, slot: tl.tensor, T: Tiling) -> tuple:
    node, is_node = tiles.find_nodes(tile, slot, T)
    return block.row * tiles.count_nodes(tile, T) + node[None, :], block.live & is_node[None, :]


@kernel
def mix_output(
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
    slot = column_slots()
    total = tl.zeros([T.rows, T.columns], WIDE)
    for index in range(begin, end):
        tile = tiles.find_tile(index, heads, trees, T)
        offsets, mask = _find_logits(block, tile, slot, T)
        z = to_slots(as_product(gather(logits, offsets, mask).to(WIDE)))
        reach = descend(z, tiles.load_roots(roots, block, tile, WIDE, T), T.levels, T.gate)
        total = product(to_columns(reach), tiles.load_leaves(leaves, tile, slot, T), total, T.exact)
    tiles.store_outputs(out, block, bundle, rows, heads, total / trees, T)


@kernel
def mix_gradients(
    logits: tl.tensor,
    leaves: tl.tensor,
    roots: tl.tensor | None,
    rows: tl.tensor,
    heads: tl.tensor,
    trees: tl.tensor,
    grad: tl.tensor,
    dlogits: tl.tensor | None,
    droots: tl.tensor | None,
    dleaves: tl.tensor | None,
    T: Tiling,
) -> None:
    """A program keeps a tile, and walks blocks of rows."""
    WIDE: tl.constexpr = leaves.dtype.element_ty
    tile = tiles.find_tile(tl.program_id(0), heads, trees, T)
    begin, end = own_steps(tiles.count_blocks(rows, T))
    slot = column_slots()
    p = tiles.load_leaves(leaves, tile, slot, T) / trees
    dp = tl.zeros(p.shape, WIDE)
    for index in range(begin, end):
        block = tiles.find_block(index, rows, T)
        offsets, mask = _find_logits(block, tile, slot, T)
        z = to_slots(as_product(gather(logits, offsets, mask).to(WIDE)))
        g = tiles.load_grad(grad, block, tile, heads, T).to(WIDE)
        value = to_slots(product(g, tl.trans(p), None, T.exact))
        reach, dz, dabove = ascend(z, tiles.load_roots(roots, block, tile, WIDE, T), value, T.levels, T.gate)
        if dlogits is not None:
            scatter(dlogits, offsets, to_columns(dz), mask)
        tiles.store_roots(droots, block, tile, dabove, T)
        dp = product(tl.trans(to_columns(reach)), g, dp, T.exact)
    if dleaves is not None:
        tiles.store_leaves(dleaves, tile, slot, dp / trees, T)


def mix_forward(mixture: Mixture, out: Tensor, call: Call) -> None:
    tiling, counts = divide_mixture(mixture.logits, call)
    inputs = (*mixture, call.rows, call.heads, call.trees)
    launch_in_parts(mix_output, counts.blocks * counts.bundles, counts.tiles, inputs, [out], T=tiling, num_stages=2)


def mix_backward(grad: Tensor, mixture: Mixture, grads: MixtureGrads, call: Call) -> None:
    dlogits, dleaves, droots = grads
    tiling, counts = divide_mixture(mixture.logits, call)
    inputs = (*mixture, call.rows, call.heads, call.trees, grad, dlogits, droots)
    launch_in_parts(mix_gradients, counts.all_tiles, counts.blocks, inputs, [dleaves], T=tiling, num_stages=2)
