"""How the kernels that mix leaves divide a call, and where a tile's numbers lie in memory.

A tile is 64 slots: one subtree of depth 6, or several shallower trees. A bundle is the tiles that add to the same
outputs, which is one head. Heads of a single shallow tree would leave most of a tile empty, so several of them share
one, each with output columns of its own. Rows go in blocks. Every address is 64-bit.
"""

from functools import cache
from typing import NamedTuple

import triton
import triton.language as tl

from neuroforest.backends.gpu.protocol import SUBTREE_DEPTH, Call
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.triton.launch import own_part, own_steps, store_sum
from neuroforest.backends.triton.walk import node_in_slot

SLOTS = tl.constexpr(1 << SUBTREE_DEPTH)
NARROWEST_PRODUCT = 16
MOST_OUTPUTS = 32


class Tiling(NamedTuple):
    """What a kernel is compiled for. The batch size is no part of it."""

    depth: tl.constexpr
    levels: tl.constexpr  # walked in a tile
    subtrees: tl.constexpr  # per tile
    outputs: tl.constexpr
    columns: tl.constexpr  # of outputs, padded
    heads: tl.constexpr  # per bundle
    one_bundle: tl.constexpr
    rows: tl.constexpr  # per block
    gate: tl.constexpr
    exact: tl.constexpr  # whether products keep fp32's precision


class Counts(NamedTuple):
    blocks: int
    bundles: int
    tiles: int  # per bundle

    @property
    def all_tiles(self) -> int:
        return self.bundles * self.tiles


def product_width(size: int) -> int:
    return max(NARROWEST_PRODUCT, 1 << (size - 1).bit_length())


@cache
def _tiling(heads: int, single_trees: bool, depth: int, outputs: int, gate: int, rows: int, exact: bool) -> Tiling:
    levels = min(depth, SUBTREE_DEPTH)
    subtrees = 1 << (SUBTREE_DEPTH - levels)
    bundled = min(subtrees, MOST_OUTPUTS // outputs, heads) if single_trees else 1
    columns = product_width(bundled * outputs)
    fields = (depth, levels, subtrees, outputs, columns, bundled, heads == bundled, rows, gate, exact)
    return Tiling(*map(tl.constexpr, fields))


def divide(call: Call, block_rows: int, exact: bool) -> tuple[Tiling, Counts]:
    tiling = _tiling(call.heads, call.trees == 1, call.depth, call.outputs, call.gate, block_rows, exact)
    bundled = tiling.heads.value
    tiles = divide_up(bundled * call.trees << call.depth, 1 << SUBTREE_DEPTH)
    return tiling, Counts(divide_up(call.rows, block_rows), divide_up(call.heads, bundled), tiles)


class Block(NamedTuple):
    row: tl.tensor  # [rows, 1]
    live: tl.tensor


class Tile(NamedTuple):
    bundle: tl.tensor
    first: tl.tensor  # subtree, counted over all heads
    present: tl.tensor  # subtrees that exist
    total: tl.tensor  # subtrees in all heads


@triton.jit
def count_blocks(rows: tl.tensor, T: Tiling) -> tl.tensor:
    return (rows - 1) // T.rows + 1


@triton.jit
def count_tiles(trees: tl.tensor, T: Tiling) -> tl.tensor:
    """Per bundle. Tiles are counted in 32 bits: no GPU holds the parameters of 2^31."""
    return tl.cdiv(trees.to(tl.int64) * (T.heads << T.depth), SLOTS).to(tl.int32)


@triton.jit
def find_block(index: tl.tensor, rows: tl.tensor, T: Tiling) -> Block:
    row = tl.cast(index, tl.int64) * T.rows + tl.arange(0, T.rows)[:, None]
    return Block(row, row < rows)


@triton.jit
def find_tile(index: tl.tensor, heads: tl.tensor, trees: tl.tensor, T: Tiling) -> Tile:
    tiles = count_tiles(trees, T)
    bundle = 0 if T.one_bundle else index // tiles
    per_head = trees.to(tl.int64) << (T.depth - T.levels)
    begin = per_head * T.heads * bundle
    first = begin + (index - bundle * tiles).to(tl.int64) * T.subtrees
    end = tl.minimum(begin + per_head * T.heads, per_head * heads)
    return Tile(bundle, first, tl.minimum(end - first, T.subtrees).to(tl.int32), per_head * heads)


@triton.jit
def has_subtree(tile: Tile, subtree: tl.tensor, T: Tiling) -> tl.tensor:
    return subtree < (1 if T.subtrees == 1 else tile.present)


@triton.jit
def count_nodes(tile: Tile, T: Tiling) -> tl.tensor:
    """In all heads."""
    return (tile.total >> (T.depth - T.levels)) * (2**T.depth - 1)


@triton.jit
def find_nodes(tile: Tile, slot: tl.tensor, T: Tiling) -> tuple:
    """Each slot's node, and whether it has one. Other slots repeat a neighbour's, so they can be read with no mask."""
    subtree, within = slot >> T.levels, slot & (2**T.levels - 1)
    nearest = tile.first if T.subtrees == 1 else tile.first + tl.minimum(subtree, tile.present - 1)
    node = node_in_slot(nearest, within, 2**T.depth - 1, T.depth, T.levels)
    return node, has_subtree(tile, subtree, T) & (within > 0)


@triton.jit
def find_leaves(tile: Tile, slot: tl.tensor, T: Tiling) -> tuple:
    """The offsets and mask of [slots, columns] in the leaves."""
    subtree, output = slot[:, None] >> T.levels, tl.arange(0, T.columns)[None, :]
    if T.heads > 1:
        output = output - subtree * T.outputs
    offsets = (tile.first << T.levels) * T.outputs + (slot[:, None] * T.outputs + output)
    return offsets, has_subtree(tile, subtree, T) & (output >= 0) & (output < T.outputs)


@triton.jit
def load_leaves(leaves: tl.tensor, tile: Tile, slot: tl.tensor, T: Tiling) -> tl.tensor:
    offsets, mask = find_leaves(tile, slot, T)
    return tl.load(leaves + offsets, mask, 0)


@triton.jit
def store_leaves(partial: tl.tensor, tile: Tile, slot: tl.tensor, t: tl.tensor, T: Tiling) -> None:
    offsets, mask = find_leaves(tile, slot, T)
    store_sum(partial, own_part() * (tile.total << T.levels) * T.outputs + offsets, t, mask)


@triton.jit
def find_outputs(block: Block, bundle: tl.tensor, heads: tl.tensor, T: Tiling) -> tuple:
    """The offsets and mask of [rows, columns] in the output or its gradient."""
    column = tl.arange(0, T.columns)[None, :]
    mask = block.live & (column < T.heads * T.outputs)
    if T.one_bundle:
        return block.row * (T.heads * T.outputs) + column, mask
    else:
        head = tl.cast(bundle, tl.int64) * T.heads
        return (block.row * heads + head) * T.outputs + column, mask & (column < (heads - head) * T.outputs)


@triton.jit
def load_grad(grad: tl.tensor, block: Block, tile: Tile, heads: tl.tensor, T: Tiling) -> tl.tensor:
    offsets, mask = find_outputs(block, tile.bundle, heads, T)
    return tl.load(grad + offsets, mask, 0)


@triton.jit
def find_roots(block: Block, tile: Tile, T: Tiling) -> tuple:
    """The offsets and mask of [rows, subtrees] in the roots."""
    subtree = tl.arange(0, T.subtrees)[None, :]
    return block.row * tile.total + tile.first + subtree, block.live & has_subtree(tile, subtree, T)


@triton.jit
def load_roots(roots: tl.tensor | None, block: Block, tile: Tile, WIDE: tl.constexpr, T: Tiling) -> tl.tensor:
    if roots is None:
        return tl.full([T.rows, T.subtrees], 1, WIDE)
    else:
        offsets, mask = find_roots(block, tile, T)
        return tl.load(roots + offsets, mask, 0)


@triton.jit
def store_roots(droots: tl.tensor | None, block: Block, tile: Tile, t: tl.tensor, T: Tiling) -> None:
    if droots is not None:
        offsets, mask = find_roots(block, tile, T)
        tl.store(droots + offsets, t, mask)


@triton.jit
def own_outputs(rows: tl.tensor, trees: tl.tensor, T: Tiling) -> tuple:
    """For a program that writes outputs: its block, its bundle, and the range of its part's tiles."""
    blocks, tiles = count_blocks(rows, T), count_tiles(trees, T)
    bundle = (tl.program_id(0) // blocks).to(tl.int32)
    begin, end = own_steps(tiles)
    return find_block(tl.program_id(0) % blocks, rows, T), bundle, bundle * tiles + begin, bundle * tiles + end


@triton.jit
def store_outputs(
    partial: tl.tensor, block: Block, bundle: tl.tensor, rows: tl.tensor, heads: tl.tensor, t: tl.tensor, T: Tiling
) -> None:
    offsets, mask = find_outputs(block, bundle, heads, T)
    store_sum(partial, own_part() * rows * heads * T.outputs + offsets, t, mask)
