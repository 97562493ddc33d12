"""Moving rows in Triton. `RowMover` says what each kernel does."""

from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor

from neuroforest.backends.routing import RowMover, as_bytes, partition_by_digits
from neuroforest.backends.shapes import divide_up
from neuroforest.backends.triton import routing_kernels as kernels
from neuroforest.backends.triton.launch import launch

DIGIT_BITS = 6
SORT_TILE = 128
FEWEST_SORT_TILES = 4  # per program
MOST_SORT_PROGRAMS = 256  # each of them reads the counts of all
MOVE_TILE = 2048
WIDEST_MOVE_TILE = 256
ASSERTING: dict[str, Any] = {"debug": True, "sanitize_overflow": False}


def _sort_digit(
    groups: Tensor,
    count: int,
    shift: int,
    before: Tensor | None,
    order: Tensor,
    position: Tensor | None,
    offsets: Tensor | None,
) -> None:
    rows = groups.shape[0]
    tiles = max(FEWEST_SORT_TILES, divide_up(rows, SORT_TILE * MOST_SORT_PROGRAMS))
    programs = max(1, divide_up(rows, tiles * SORT_TILE))
    table = groups.new_empty((programs, 1 << DIGIT_BITS))
    # A stand-in that is never touched, where None would compile a kernel for each size of `count`.
    outputs = (order, order if position is None else position, order if offsets is None else offsets)
    common = (groups, order if before is None else before, table, rows, count, shift, tiles)
    wanted = (position is not None, offsets is not None)
    launch(kernels.count_digits, (programs,), *common, 1 << DIGIT_BITS, SORT_TILE, **ASSERTING)
    launch(kernels.place_rows, (programs,), *common, *outputs, *wanted, 1 << DIGIT_BITS, SORT_TILE)


def _tiling(rows: int, width: int) -> tuple[tuple[int], int, int]:
    """The grid, and a tile's rows and columns."""
    columns = min(triton.next_power_of_2(max(width, 1)), WIDEST_MOVE_TILE)
    height = MOVE_TILE // columns
    return (divide_up(rows, height) * divide_up(max(width, 1), columns),), height, columns


def _gather(
    source: Tensor, links: Tensor, out: Tensor, row_bytes: int, slots: int, links_per_sample: int, lowest_link: int
) -> None:
    source, out = as_bytes(source), as_bytes(out)
    if row_bytes % 4 == 0 and source.storage_offset() % 4 == 0:
        source, out = source.view(torch.int32), out.view(torch.int32)
    rows, width = links.numel(), row_bytes // source.itemsize
    grid, height, columns = _tiling(rows, width)
    sizes = (rows, slots, links_per_sample, lowest_link, width, height, columns)
    launch(kernels.gather_rows, grid, source, links, out, *sizes, **ASSERTING)


def _sum_groups(rows: Tensor, order: Tensor, offsets: Tensor, out: Tensor, width: int) -> None:
    groups = offsets.shape[0] - 1
    grid, height, columns = _tiling(groups, width)
    launch(kernels.sum_groups, grid, rows, order, offsets, out, groups, width, height, columns)


MOVER = RowMover(partial(partition_by_digits, _sort_digit, DIGIT_BITS), _gather, _sum_groups)
