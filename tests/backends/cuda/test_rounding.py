"""Tensor cores cut low bits off as they accumulate. The emulator must too, and long sums must not drift by it."""

import pytest
import torch

from neuroforest import ops, use_backend
from tests.emulator import AMPERE, HOPPER, emulated_cuda


def one_group(rows):
    return ops.partition(torch.zeros(len(rows), dtype=torch.int64, device=rows.device), 1)


@pytest.mark.parametrize("card, smallest", [(HOPPER, 2.0**-25), (AMPERE, 2.0**-24)], ids=["hopper", "ampere"])
def test_the_emulator_drops_the_terms_that_its_card_would(card, smallest):
    rows = torch.tensor([[1.0] + 4 * [term] for term in (smallest, smallest / 2, -smallest / 2)])
    with emulated_cuda(card), use_backend("cuda"):
        sums = ops.grouped_linear(rows, torch.ones(1, 1, 5), None, one_group(rows))
    assert sums.flatten().tolist() == [1 + 4 * smallest, 1, 1]
