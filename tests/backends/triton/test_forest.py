"""The forest kernels' addresses in huge tensors, and their blocks on other cards."""

from unittest.mock import patch

import pytest
import torch

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402

from neuroforest.backends.gpu.protocol import Call  # noqa: E402
from neuroforest.backends.triton import fused, launch, tiles  # noqa: E402
from tests.ops.forest.cases import Case  # noqa: E402
from tests.targets import TARGETS, target_names  # noqa: E402


@pytest.fixture(params=target_names("triton", "interpreter"))
def device(request):
    with TARGETS[request.param].active() as target:
        yield target.device


@triton.jit(do_not_specialize=["block", "tile", "rows", "heads", "trees"])
def largest_offsets(out, block, tile, rows, heads, trees, T):
    block, tile = tiles.find_block(block, rows, T), tiles.find_tile(tile, heads, trees, T)
    slot = tl.arange(0, tiles.SLOTS)
    offsets, mask = tiles.find_nodes(tile, slot, T)
    tl.store(out, tl.max(tl.where(mask, offsets, 0)))
    tl.store(out + 1, tl.max(offsets))
    offsets_2d, mask_2d = tiles.find_leaves(tile, slot, T)
    tl.store(out + 2, tl.max(tl.where(mask_2d, offsets_2d, 0)))
    offsets_2d, mask_2d = tiles.find_outputs(block, tile.bundle, heads, T)
    tl.store(out + 3, tl.max(tl.where(mask_2d, offsets_2d, 0)))
    offsets_2d, mask_2d = tiles.find_roots(block, tile, T)
    tl.store(out + 4, tl.max(tl.where(mask_2d, offsets_2d, 0)))


@pytest.mark.parametrize(("heads", "trees", "depth"), [(1, 10**9 + 1, 4), (10**9 + 1, 1, 3), (3, 100_001, 16)])
def test_the_last_tile_ends_where_huge_tensors_do(device, heads, trees, depth):
    rows, outputs = 2**31 - 1, 3
    tiling, counts = tiles.divide(Call(rows, heads, trees, depth, outputs, gate=0), 64, exact=True)
    out = torch.empty(5, dtype=torch.int64, device=device)
    largest_offsets[(1,)](out, counts.blocks - 1, counts.all_tiles - 1, rows, heads, trees, tiling)
    nodes, leaves = heads * trees * (2**depth - 1), heads * trees * 2**depth
    sizes = [nodes, nodes, leaves * outputs, rows * heads * outputs, rows * leaves >> min(depth, 6)]
    assert (out + 1).tolist() == sizes


def test_the_taller_blocks_of_other_cards(device, monkeypatch):
    monkeypatch.setattr(fused, "is_hopper", lambda device: False)
    monkeypatch.setitem(fused.MOST_FEATURES, torch.float16, 128)
    Case(rows=130, features=100, trees=9, weighted=True, dtype=torch.float16).check(device)


def test_no_part_of_a_fused_sum_is_longer_than_a_chain(device):
    """Tensor cores would drift. Here a chain is 2 steps of the 5 that each sum has, and the device is already full."""
    with (
        patch.object(fused, "LONGEST_CHAIN", 128),
        patch.object(launch, "PROGRAMS_PER_MULTIPROCESSOR", 0),
        patch.object(launch, "launch", wraps=launch.launch) as launched,
    ):
        Case(rows=5 * 64, trees=5, depth=6, dtype=torch.float16).check(device)
    assert {call.args[1] for call in launched.call_args_list[-3:]} == {(5, 3)}
