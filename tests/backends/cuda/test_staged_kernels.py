"""The staged and oblivious kernels at the edges of how they share out rows, trees, leaves and outputs."""

import pytest
import torch

from neuroforest import use_backend
from neuroforest.backends.cuda import runtime
from tests.emulator import HOPPER, TURING, emulated_cuda
from tests.ops.forest.cases import Case
from tests.targets import poisoned_memory

pytestmark = pytest.mark.emulator

# One multiprocessor makes threads loop, and many leave them one step. TURING also reverses the threads.
NARROW, WIDE = HOPPER._replace(multiprocessors=1), TURING._replace(multiprocessors=64)
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def check(card, case):
    with emulated_cuda(card), use_backend("cuda"), poisoned_memory():
        case.check("cpu")


@pytest.mark.parametrize("depth, rows, trees", [(1, 1201, 7), (2, 601, 7), (3, 301, 7), (5, 43, 13), (8, 23, 3)])
def test_reach_where_the_last_step_is_ragged(depth, rows, trees):
    check(NARROW, Case("leaf_reach", rows=rows, trees=trees, depth=depth, dtype=DTYPES[depth % 4]))


@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
@pytest.mark.parametrize("depth, trees", [(1, 1), (1, 131), (2, 3), (2, 67), (3, 33), (4, 5), (6, 5), (7, 3)])
def test_mixing_in_ragged_groups_of_lanes(depth, trees, outputs):
    dtype = DTYPES[(depth + outputs) % 4]
    case = Case("forest_from_logits", rows=29, trees=trees, depth=depth, outputs=outputs, weighted=True, dtype=dtype)
    check(NARROW if outputs % 2 else WIDE, case)


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_mixing_several_heads(depth):
    check(TURING, Case(rows=37, heads=3, trees=5, depth=depth, outputs=3, weighted=True))
    check(NARROW, Case("forest_from_logits", rows=403, trees=5, depth=depth, outputs=3, per_tree=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("depth", [1, 3, 4, 5, 6, 7, 10, 11])
def test_oblivious_trees_at_each_end_of_a_kernels_depths(depth, dtype):
    check(WIDE, Case("oblivious_forest", rows=17, trees=3, depth=depth, outputs=3, weighted=True, dtype=dtype))


@pytest.mark.parametrize("depth, outputs", [(4, 7), (4, 9), (5, 11), (6, 12), (6, 13), (7, 6), (7, 7), (2, 32)])
def test_oblivious_outputs_beside_a_full_batch(depth, outputs):
    case = Case("oblivious_forest", rows=35, trees=5, depth=depth, outputs=outputs, dtype=DTYPES[outputs % 3])
    check(NARROW if depth % 2 else WIDE, case)


@pytest.mark.parametrize("per_tree", [False, True])
@pytest.mark.parametrize("rows, trees", [(1, 1), (8, 2), (9, 3), (16, 4), (33, 5), (130, 9)])
def test_oblivious_warps_with_empty_seats(rows, trees, per_tree):
    case = Case("oblivious_forest", rows=rows, trees=trees, depth=5, weighted=True, per_tree=per_tree)
    check(NARROW if per_tree else WIDE, case)


@pytest.mark.parametrize("depth", [1, 2, 5])
@pytest.mark.parametrize("op", ["forest_from_logits", "oblivious_forest"])
def test_a_nan_stays_in_its_row_and_tree(op, depth):
    case = Case(op, rows=11, trees=3, depth=depth, weighted=True)
    inputs = case.inputs()
    # The first and the last, which idle lanes are the likeliest to read.
    inputs["logits"][0, 0] = inputs["logits"][-1, -1] = torch.nan
    with emulated_cuda(NARROW), use_backend("cuda"):
        found = case.results(inputs)
    for name, exact in case.exact(inputs).items():
        assert torch.equal(found[name].isnan(), exact.isnan()), name


@pytest.mark.parametrize("depth", [1, 2, 3, 6, 7])
def test_the_walk_writes_only_its_own_levels_and_trees(depth):
    trees, nodes = 37, 2 ** (depth + 1) - 1
    logits = torch.randn(trees, nodes, generator=torch.Generator().manual_seed(depth))
    dlogits = torch.full((trees + 64, nodes), torch.nan)
    with emulated_cuda(NARROW):
        call, stream = (trees, 1, 1, depth, 1, 0), runtime.stream(logits)
        runtime.native.reach_backward(torch.ones(trees, 2**depth), logits, None, dlogits, None, call, nodes, stream)
    written = torch.zeros_like(dlogits, dtype=torch.bool)
    written[:trees, 2 ** max(0, depth - 6) - 1 : 2**depth - 1] = True
    assert torch.equal(dlogits.isfinite(), written)


def test_the_emulator_refuses_a_misaligned_run():
    logits, reach = torch.zeros(7), torch.zeros(9)[1:]
    with emulated_cuda(), pytest.raises(RuntimeError, match="misaligned"):
        runtime.native.reach_forward(logits, None, reach, (1, 1, 1, 3, 1, 0), 7, runtime.stream(logits))
