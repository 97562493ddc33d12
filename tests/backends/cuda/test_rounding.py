"""Tensor cores cut low bits off as they accumulate. The emulator must too, and long sums must not drift by it."""

from unittest.mock import patch

import pytest
import torch

from neuroforest import ops, use_backend
from neuroforest.backends.cuda.forest import Pass, forced_sweep
from tests.emulator import AMPERE, HOPPER, emulated_cuda
from tests.ops.forest.cases import Case
from tests.targets import target_fixture

target = target_fixture("cuda", "emulator")

# The long sums have positive terms, so that rounding averages out over the results and drift does not.
# In one chain on an H100, this many tiles of 64 terms lose 3.5e-4.
TILES = 900
DRIFT = 2.0**-12  # half of the most that rounding to fp16 loses


def one_group(rows):
    return ops.partition(torch.zeros(len(rows), dtype=torch.int64, device=rows.device), 1)


def positive(*shape):
    return (1 + torch.rand(shape)) / 8


def assert_no_drift(function, tensors, wanted, device):
    """Of the output if no index of a tensor is `wanted`, or else of those tensors' gradients."""

    def results(dtype):
        inputs = [t.half().to(device, dtype).requires_grad_(index in wanted) for index, t in enumerate(tensors)]
        out = function(*inputs)
        return torch.autograd.grad(out.sum(), [inputs[index] for index in wanted]) if wanted else [out]

    with use_backend("reference"):
        expected = results(torch.float64)
    with torch.autocast(device, torch.float16):
        for found, exact in zip(results(torch.float32), expected):
            assert abs(float((found / exact).mean()) - 1) < DRIFT


@pytest.mark.emulator
@pytest.mark.parametrize("card, smallest", [(HOPPER, 2.0**-25), (AMPERE, 2.0**-24)], ids=["hopper", "ampere"])
def test_the_emulator_drops_the_terms_that_its_card_would(card, smallest):
    rows = torch.tensor([[1.0] + 4 * [term] for term in (smallest, smallest / 2, -smallest / 2)])
    with emulated_cuda(card), use_backend("cuda"):
        sums = ops.grouped_linear(rows, torch.ones(1, 1, 5), None, one_group(rows))
    assert sums.flatten().tolist() == [1 + 4 * smallest, 1, 1]


@pytest.mark.parametrize(
    "which, rows, trees, wanted",
    [(Pass.OUTPUT, 2, TILES, []), (Pass.INPUT_GRADIENT, 2, TILES, [0]), (Pass.PARAMETER_GRADIENT, 64 * TILES, 1, [1])],
    ids=["output", "input gradient", "parameter gradient"],
)
def test_long_sums_in_the_fused_tier_do_not_drift(target, which, rows, trees, wanted):
    falling = positive(trees, 64, 1) + torch.arange(64, 0, -1)[:, None]  # so that going left always gains
    tensors = positive(rows, 1), positive(trees, 63, 1), falling
    with forced_sweep(which, parts=1):
        assert_no_drift(lambda x, weight, leaves: ops.forest(x, weight, None, leaves), tensors, wanted, target.device)


def test_heads_on_either_side_of_the_end_of_a_chain(target):
    """The first chain ends after 256 tiles, within the second head. The third starts in the second chain."""
    with forced_sweep(Pass.OUTPUT, parts=1):
        Case(rows=3, heads=3, trees=130, depth=6, dtype=torch.float16).check(target.device, wanted=["x"])


@pytest.mark.parametrize("wanted", [[], [0], [1]], ids=["output", "rows gradient", "weight gradient"])
def test_long_sums_in_the_grouped_product_do_not_drift(target, wanted):
    sizes = [16, 16, 16]
    sizes[wanted[0] + 1 if wanted else 0] = 64 * TILES
    inputs, outputs, count = sizes
    # Sizes that differ, or every result would round to fp16 alike.
    tensors = positive(count, inputs) * positive(count, 1) * positive(inputs) * 16, positive(1, outputs, inputs)
    scales = (positive(count, 1) * positive(outputs) * 16).half().to(target.device)

    def linear(rows, weight):
        return ops.grouped_linear(rows, weight, None, one_group(rows)) * scales.to(rows.dtype)

    with patch("neuroforest.backends.grouped.WANTED_BLOCKS", 1):  # one piece, as with large matrices
        assert_no_drift(linear, tensors, wanted, target.device)
