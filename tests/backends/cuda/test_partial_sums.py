"""Sums of so many parts that threads share them, or that they are added in two launches."""

import pytest
import torch

from neuroforest import ops, use_backend
from tests.emulator import HOPPER, emulated_cuda
from tests.targets import poisoned_memory

pytestmark = pytest.mark.emulator

# With this many multiprocessors, every few trees are a part.
WIDE = HOPPER._replace(multiprocessors=1000)


def mean_of(values, card):
    """The forest's output for one row that goes left in every stump, and finds `values` [trees, outputs] there."""
    logits = values.new_ones(1, len(values), 1)
    with emulated_cuda(card), use_backend("cuda"), poisoned_memory():
        return ops.oblivious_forest(logits, torch.stack([values, torch.zeros_like(values)], 1), gate="smoothstep")[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("trees", [8, 36, 128, 132, 1028, 4096, 4100, 5003])
def test_every_part_is_added_once_in_either_thread_order(trees, dtype):
    values = torch.rand(trees, 3, dtype=dtype, generator=torch.Generator().manual_seed(trees)) + 1
    found = mean_of(values, WIDE)
    torch.testing.assert_close(found.double(), values.double().mean(0), rtol=2 * torch.finfo(dtype).eps, atol=0)
    assert torch.equal(found, mean_of(values, WIDE._replace(reverse=True)))


@pytest.mark.parametrize("trees", [16, 2048, 8192])
def test_small_parts_are_not_lost_beside_large_ones(trees):
    values = torch.ones(trees, 1)
    values[0], values[-1] = 2.0**40, -(2.0**40)
    # Only the three ones that share a part with each large value are rounded away.
    assert mean_of(values, WIDE).item() * trees == trees - 8


def test_infinite_parts_stay_infinite():
    values = torch.ones(4100, 3)
    values[77] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    torch.testing.assert_close(mean_of(values, WIDE), values[77], equal_nan=True)
