"""Threads, memory and the choice of instruction set in the CPU back end."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

from benchmarks.hardware import peak_bytes
from neuroforest.backends.cpu import runtime
from tests.ops.forest.cases import TOLERANCE, Case, relative_error

SPLITS = {
    "rows": Case(rows=3000, features=9, trees=3, depth=4, weighted=True),
    "trees": Case(rows=20, features=40, trees=101, depth=5, weighted=True),
    "both": Case(rows=700, features=20, trees=2, depth=8),
    "heads": Case(rows=20, features=40, trees=31, depth=5, heads=3),
    "per tree": Case(rows=20, features=40, trees=101, depth=5, per_tree=True),
    "few rows": Case(rows=2, features=4, trees=301, depth=6, heads=2),
    "one path": Case(rows=16, features=8, trees=130, depth=7, heads=2, gate="hard"),
    "one path per tree": Case(rows=16, features=8, trees=260, depth=7, gate="hard", per_tree=True),
    "logits": Case("forest_from_logits", rows=20, trees=101, depth=6),
    "oblivious": Case("oblivious_forest", rows=100, trees=101, depth=5, per_tree=True),
    "reach": Case("leaf_reach", rows=100, trees=21, depth=5),
    "waves of rows": Case(rows=70_001, features=3, trees=2, depth=2),
    "waves of trees": Case(rows=520, features=2100, trees=12, depth=7, outputs=1),
}


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("case", SPLITS.values(), ids=SPLITS)
def test_any_thread_count_is_right_and_repeats(case):
    inputs = case.inputs()
    exact = case.exact(inputs)
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        found, again, inferred = case.results(inputs), case.results(inputs), case(inputs)
        torch.set_num_threads(1)
        assert same(found, again)
        case.assert_near({"out": inferred}, exact)
        case.assert_near(found, exact)


def test_sums_over_a_million_rows_keep_their_digits():
    case = Case(rows=1, features=2, trees=1, depth=1, outputs=1)
    inputs = {name: t if t is None else t.requires_grad_() for name, t in case.inputs().items()}
    (single,) = torch.autograd.grad(case(inputs).sum(), inputs["weight"])
    (total,) = torch.autograd.grad(case(inputs | {"x": inputs["x"].expand(2**20, -1)}).sum(), inputs["weight"])
    assert relative_error(total, single.double() * 2**20) <= TOLERANCE[torch.float32]


def test_python_threads_do_not_disturb_each_other():
    case = SPLITS["trees"]
    inputs = case.inputs()

    def repeat(_):
        torch.set_num_threads(2)
        return [case(inputs) for _ in range(5)]

    with ThreadPoolExecutor(3) as pool:
        first, *others = [out for outs in pool.map(repeat, range(3)) for out in outs]
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_worker_after_threads_have_run():
    case = SPLITS["rows"]
    inputs = case.inputs()
    torch.set_num_threads(2)
    expected = case(inputs)
    loader = DataLoader(
        [0], num_workers=1, collate_fn=lambda _: case(inputs), multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(next(iter(loader)), expected)


def test_denormals_work_again_after_a_call():
    torch.set_num_threads(2)
    case = SPLITS["rows"]
    case.results(case.inputs())
    assert (torch.full([200_000], 1e-38) / 16).view(torch.int32).ne(0).all()


@pytest.mark.parametrize("op", ["forest", "oblivious_forest"])
def test_a_step_never_holds_the_reach_whole(op):
    torch.set_num_threads(2)
    case = Case(op, rows=2048, features=8, trees=32, depth=8)
    inputs = case.inputs()
    reach_bytes = 4 * case.rows * case.trees * 2**case.depth
    assert peak_bytes(lambda: case.results(inputs), torch.device("cpu")) < reach_bytes / 10


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="must be one of portable"), runtime.use_instruction_set("sse9"):
        pass


def test_the_environment_chooses_the_instruction_set():
    program = "from neuroforest.backends import cpu; print(cpu.summary())"
    environment = os.environ | {"NEUROFOREST_CPU_ISA": "portable"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).startswith("portable")
