"""The GPU tiers work in blocks of rows, and keep little for backward."""

from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from neuroforest.backends import blocks
from neuroforest.backends.invocation import Invocation
from neuroforest.backends.operations import FOREST
from tests.ops.forest.cases import Case
from tests.targets import target_fixture

tiers = target_fixture("cuda", "triton", "emulator", "interpreter")


def small_blocks(elements):
    return patch.multiple(blocks, BLOCK_ELEMENTS=elements, WORTHWHILE_ROWS=1)


@pytest.mark.parametrize(
    "case",
    [
        Case(rows=50, features=9, heads=2, weighted=True),
        Case(rows=23, trees=1, depth=7, weighted=True),
        Case(rows=23, features=300, weighted=True),
        Case(rows=23, outputs=20, heads=2, per_tree=True),
        Case(rows=150, gate="hard", outputs=20, dtype=torch.float16),
        Case("forest_from_logits", rows=23, outputs=20, weighted=True),
        Case("oblivious_forest", rows=23, outputs=40, weighted=True),
    ],
)
def test_many_blocks_give_the_same_result(tiers, case):
    inputs = case.inputs(tiers.device)
    with small_blocks(400):
        case.check(tiers.device, inputs)
        torch.testing.assert_close(case(inputs), case.results(inputs)["out"])


def test_sums_over_blocks_do_not_drift_in_bf16():
    ones = torch.ones(1000, 1, dtype=torch.bfloat16)
    (total,) = blocks.backward_in_blocks(lambda rows: [rows.sum(0)], [ones], 1, [False])
    assert total.item() == 1000


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        result = op(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize("outputs", [2, 20])
def test_logits_and_reach_are_never_held_whole(tiers, outputs):

    case = Case(rows=256, features=2, trees=8, depth=6, outputs=outputs, dtype=torch.float64)
    tensors, options = list(case.inputs(tiers.device).values()), (0, False, None)
    kept = []
    with small_blocks(16384), LargestTensor() as largest:
        invocation = Invocation(FOREST, tiers.backend, tensors, options)
        invocation.backward(invocation.forward(tensors, kept), tensors, [True] * 4 + [False], kept)
    assert not kept
    assert largest.elements <= 2 * 16384 < case.rows * case.trees << case.depth
