"""What Triton's interpreter cannot show: that the kernels compile well for real cards, and only once."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import torch

pytest.importorskip("triton")

from neuroforest.backends.triton import fused, tiles
from tests.backends.triton.calls import after_its_check, allocate_batch, axis_step, grouped_linear, infer, train
from tests.backends.triton.compiler import kernels_of
from tests.backends.triton.machine_code import disassemble, miscompiled_products
from tests.ops.forest.cases import OPS, Case

pytestmark = pytest.mark.compiles

KERNELS = {
    *("fused_output", "fused_row_gradients", "fused_parameter_gradients", "mix_output", "mix_gradients"),
    *("oblivious_output", "oblivious_row_gradients", "oblivious_leaf_gradients"),
    *("walk_subtrees", "paths_from_splits", "paths_from_logits", "retraced_outputs"),
    *("axis_output", "axis_gradients", "axis_paths"),
    *("count_digits", "place_rows", "gather_rows", "sum_groups", "multiply", "sum_products", "add_later_sums"),
}
ASSERTING = {"count_digits", "gather_rows"}
# Per block. Cards of capability 8.6 and 8.9 get the kernels of 8.0, and have less than it.
SHARED_BYTES = {80: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024, 120: 99 * 1024}
TENSOR_MEMORY_COLUMNS = 512
# The widest gradient kernels keep more sums than a thread has registers.
WIDEST_SPILL_BYTES = 1024
USUAL_SPILL_BYTES = 128

WIDEST = Case(trees=15, depth=6, outputs=tiles.MOST_OUTPUTS, weighted=True)
USUAL = Case(features=64, trees=16, depth=6, outputs=10, dtype=torch.bfloat16)


def widest_fused(architecture):
    factor = 2 if architecture == 90 else 1
    return [replace(WIDEST, dtype=dtype, features=most * factor) for dtype, most in fused.MOST_FEATURES.items()]


def training(*cases):
    return [partial(train, case) for case in cases]


def compile_and_check(calls, architecture, spill_bytes=WIDEST_SPILL_BYTES):
    kernels = {kernel for launched in kernels_of(calls, architecture) for kernel in launched}
    for kernel in kernels:
        assert kernel.shared_bytes <= SHARED_BYTES[architecture], kernel.name
        assert kernel.tensor_memory_columns <= TENSOR_MEMORY_COLUMNS, kernel.name
        assert kernel.spilled_bytes <= spill_bytes, kernel.report
        assert "serialized" not in kernel.report, kernel.report
        assert not re.search(r"\b(atom|red)\.", kernel.ptx), kernel.name
        assert ("assertfail" in kernel.ptx) == (kernel.name in ASSERTING), kernel.name
        if "wgmma" in kernel.ptx:
            assert not miscompiled_products(disassemble(kernel.cubin)), kernel.name
    return {kernel.name for kernel in kernels}


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_and_fits_the_card(architecture):
    """Between them, the calls have every dtype."""
    calls = [
        *training(
            *widest_fused(architecture),
            replace(WIDEST, op="forest_from_logits", gate="hard_softsign"),
            replace(WIDEST, op="oblivious_forest", gate="entmoid15", depth=8),
            Case("leaf_reach", gate="smoothstep", dtype=torch.float16),
        ),
        *(
            training(
                Case(gate="hard", per_tree=True, trees=20, bias=False), Case("oblivious_forest", dtype=torch.bfloat16)
            )
            if architecture == 90
            else training(Case("forest_from_logits", dtype=torch.float64), Case(depth=7, dtype=torch.bfloat16))
        ),
        *(
            partial(infer, Case(op, depth=9, gate="hard", dtype=torch.bfloat16))
            for op in ("forest", "oblivious_forest")
        ),
        partial(infer, replace(WIDEST, gate="hard", depth=3, features=300, dtype=torch.bfloat16)),
        partial(axis_step, 130, 4, 11, False, torch.bfloat16 if architecture == 90 else torch.float64),
        partial(axis_step, 130, 4, 1, True, torch.float32),
        partial(allocate_batch, 2, 3, 4, torch.bfloat16),
        partial(grouped_linear, 600, 2, 784, 300, torch.float32),
        partial(grouped_linear, 600, 2, 784, 304, torch.bfloat16),
        partial(grouped_linear, 600, 2, 30, 1, torch.float64),
    ]
    assert compile_and_check(calls, architecture) == KERNELS


@pytest.mark.parametrize("architecture", [100, 120])
def test_the_largest_products_fit_blackwell(architecture):
    bf16, _, fp32 = widest_fused(architecture)
    calls = [*training(bf16, fp32), partial(grouped_linear, 600, 2, 784, 304, torch.bfloat16)]
    assert compile_and_check(calls, architecture) > {"fused_row_gradients", "sum_products"}


def test_a_usual_forest_stays_in_registers():
    assert len(compile_and_check(training(USUAL), 90, USUAL_SPILL_BYTES)) == 3


def families_of_calls(dtype):
    """In a family, only the numbers of rows, trees, heads and groups differ. The first call is large."""
    sizes = [(520, 64), (1, 2), (9, 3), (32, 16), (200, 33)]
    for op in OPS:
        for depth, gate in [(3, "sigmoid"), (7, "hard")]:
            case = Case(op, depth=depth, gate=gate, weighted=True, dtype=dtype)
            for run in (train, infer):
                yield [partial(run, replace(case, rows=rows, trees=trees)) for rows, trees in sizes]
    yield training(*(Case(rows=rows, trees=33 + trees, per_tree=True, dtype=dtype) for rows, trees in sizes))
    yield training(*(Case(rows=rows, trees=5, heads=heads, dtype=dtype) for rows, heads in sizes))
    for is_hard in (False, True):
        yield [partial(axis_step, rows, trees, 2, is_hard, dtype) for rows, trees in [*sizes, (16, 1)]]
    yield [partial(grouped_linear, rows, groups, 20, 6, dtype) for rows, groups in [*sizes, (1, 1), (7, 5000)]]
    yield [partial(allocate_batch, rows, slots, links, dtype) for rows, slots in sizes for links in (1, 3, 16)]


def test_the_kernels_of_a_small_call_are_those_of_a_large_one():
    dtypes = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
    families = [family for dtype in dtypes for family in families_of_calls(dtype)]
    launched = iter(kernels_of([call for family in families for call in family], 90, variants_only=True))
    names = set()
    for family in families:
        large, *others = [set(next(launched)) for _ in family]
        names |= {kernel.name for kernel in large}
        for call, kernels in zip(family[1:], others):
            assert kernels <= large, call
            assert {kernel.name for kernel in large - kernels} <= {"add_later_sums"}, call  # for over 256 rows
        assert all("'enable_fp_fusion': True" in kernel.variant for kernel in large)
    assert names == KERNELS


def test_the_check_at_first_use_launches_every_kernel_that_the_call_does():
    base = Case(rows=130, trees=70, dtype=torch.bfloat16)
    changes = [{}, {"per_tree": True}, {"per_tree": True, "depth": 1, "outputs": 1}, {"depth": 7, "trees": 5}]
    cases = [replace(base, op=op, **change) for op in OPS for change in changes]
    cases += [replace(base, heads=heads, trees=trees) for heads in (2, 9, 40) for trees in (1, 30)]
    cases += [replace(base, heads=9, per_tree=True), replace(base, features=300)]
    calls = [
        *training(*cases),
        *(partial(infer, replace(case, gate="hard")) for case in cases),
        *(partial(axis_step, 130, 70, 3, is_hard, torch.bfloat16) for is_hard in (False, True)),
        partial(grouped_linear, 600, 70, 20, 6, torch.bfloat16),
        partial(allocate_batch, 600, 9, 3, torch.bfloat16),
    ]
    launched = kernels_of([*calls, *(partial(after_its_check, call) for call in calls)], 90, variants_only=True)
    for call, alone, with_check in zip(calls, launched, launched[len(calls) :]):
        assert set(Counter(with_check) - Counter(alone)) == set(alone), call
