"""The CUDA kernels on other emulated cards: mma.sync, reversed thread order, and less shared memory."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from neuroforest import use_backend
from neuroforest.backends.cuda import runtime
from neuroforest.backends.cuda.forest import Pass, forced_sweep
from tests.emulator import AMPERE, HOPPER, SMALL, TURING, emulated_cuda
from tests.ops.forest.cases import OPS, Case, relative_error
from tests.targets import poisoned_memory

pytestmark = pytest.mark.emulator

CARDS = {"hopper": HOPPER, "reversed": HOPPER._replace(reverse=True, multiprocessors=1), "ampere": AMPERE}
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def checked_tier(card, case):
    """Check the case on the card, and say which tier ran."""
    with emulated_cuda(card), use_backend("cuda"), poisoned_memory():
        with patch.object(runtime.native, "fused_forward", wraps=runtime.native.fused_forward) as fused:
            case.check("cpu")
        return "fused" if fused.called else "staged"


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("features", [47, 79, 111, 143, 207, 271])
def test_every_compiled_width(card, dtype, features):
    widest = {"ampere": 79}.get(card, 143) if dtype == torch.float32 else 271
    case = Case(rows=130, features=features, trees=5, depth=5, outputs=16, dtype=dtype)
    assert checked_tier(CARDS[card], case) == ("fused" if features <= widest else "staged")


@pytest.mark.parametrize("card", [HOPPER._replace(multiprocessors=7), AMPERE, SMALL])
@pytest.mark.parametrize(
    "case",
    [
        Case(rows=70, heads=3, trees=5, depth=5, outputs=3, weighted=True),
        Case(rows=5, trees=37, depth=3, outputs=3, per_tree=True, weighted=True),
        Case(rows=5, trees=70, depth=1, outputs=1, per_tree=True),
        Case(rows=66, heads=2, trees=1, depth=8, weighted=True, dtype=torch.float16),
        Case(rows=330, trees=2, depth=6, dtype=torch.bfloat16),
    ],
)
def test_heads_that_straddle_the_blocks_parts(card, case):
    assert checked_tier(card, case) == "fused"


@pytest.mark.parametrize("which", Pass, ids=lambda which: which.name.lower())
def test_sums_of_so_many_parts_that_threads_share_them(which):
    rows, trees = (64 * 35, 1) if which == Pass.PARAMETER_GRADIENT else (3, 35)
    with emulated_cuda(), forced_sweep(which, parts=35):
        assert checked_tier(HOPPER, Case(rows=rows, trees=trees, depth=6, dtype=torch.float16)) == "fused"


def test_what_does_not_fit_is_staged():
    assert checked_tier(SMALL, Case(features=48)) == "staged"
    assert checked_tier(HOPPER, Case(outputs=17)) == "staged"
    assert checked_tier(HOPPER, Case(dtype=torch.float64)) == "staged"


@pytest.mark.parametrize("op", OPS)
def test_a_card_without_tensor_cores(op):
    assert checked_tier(TURING, Case(op, rows=40, trees=9, depth=7, weighted=True)) == "staged"


def test_two_planes_only_where_tf32_is_allowed():
    case = Case(rows=40, features=60, trees=4, depth=5)
    inputs = case.inputs()
    exact = case.exact(inputs)
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    try:
        matmul.fp32_precision = "tf32"
        with emulated_cuda(), use_backend("cuda"):
            errors = [relative_error(found, exact[name]) for name, found in case.results(inputs).items()]
    finally:
        matmul.fp32_precision = before
    assert 1e-6 < max(errors) < 3e-5


def test_thread_order_changes_no_bit():
    case = Case(rows=70, trees=6, depth=7, weighted=True)
    for op in OPS:
        case = replace(case, op=op)
        runs = []
        for reverse in (False, True):
            with emulated_cuda(HOPPER._replace(reverse=reverse)), use_backend("cuda"):
                runs.append(case.results(case.inputs()))
        torch.testing.assert_close(*runs, rtol=0, atol=0)
