"""`neuroforest check`."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch

from neuroforest import use_backend
from neuroforest.backends.checking import samples, survey
from neuroforest.backends.cuda import runtime
from neuroforest.backends.gates import GATES
from neuroforest.cli import check, main
from tests.backends.checking.faults import planted
from tests.emulator import emulated_cuda

TINY = ["check", "--device", "cpu", "--tiny"]


def test_it_works_on_the_cpu_without_the_train_extra():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['pandas', 'sklearn', 'pyarrow', 'tqdm', 'safetensors']));"
        f"from neuroforest.cli import main; sys.exit(main({TINY}))"
    )
    report = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert f"torch {torch.__version__}" in report
    assert re.search(r"^ok +forest +float32 +sigmoid +step +\de-0\d( +\d+\.\d{3}){2} +[\d.]+x +B7 F30", report, re.M)
    assert re.search(r"^cpu: (\d+) of \1 match the reference", report, re.M)


@pytest.mark.emulator
def test_a_wrong_kernel_and_a_failing_one_are_named_and_the_rest_go_on(capsys):
    with (
        emulated_cuda(),
        use_backend("cuda"),
        planted("backward"),
        patch.object(runtime.native, "sum_groups", side_effect=RuntimeError("no such instruction")),
        patch.object(survey, "TIMED_RUNS", 1),
    ):
        assert main(TINY) == 1
    report, message = capsys.readouterr()
    (wrong,) = re.findall("^WRONG.*", report, re.M)
    (failed,) = re.findall("^ERROR.*", report, re.M)
    assert "F30" in wrong and "fused: the gradient of weight is off" in wrong
    assert "allocate_batch" in failed and "no such instruction" in failed
    assert "2 checks failed" in message
    for tier in ("fused under a staged top", "staged, mixed in the kernel", "staged, mixed by torch"):
        assert re.search(f"^ok .* {tier}$", report, re.M)


def test_it_covers_every_op_dtype_and_gate():
    items = list(survey.items(survey.USUAL))
    assert {item.variant.operation for item in items} == set(samples.SAMPLERS)
    for shape in survey.SHAPES:
        own = [item.variant for item in items if item.variant.operation is shape.operation]
        assert len({(variant.dtypes[0], variant.call.gate) for variant in own}) == 4 * len(GATES)


@pytest.mark.emulator
def test_it_covers_both_ways_of_hard_inference():
    items = [item for item in survey.items(survey.TINY, (torch.bfloat16,)) if not item.trains]
    first, *_, last = (item for item in items if item.variant.operation is survey.ONE_PATH.operation)
    with emulated_cuda():
        assert [survey.examine(item, "cuda", torch.device("cpu")).tier for item in (first, last)] == [
            "fused",
            "one path",
        ]


def test_lines_come_while_triton_still_compiles_and_a_failed_job_stops_nothing():
    with (
        patch.object(check, "ProcessPoolExecutor", lambda jobs, context: ThreadPoolExecutor(jobs)),
        patch.object(torch, "set_num_threads"),
        patch.object(survey, "warm_up", side_effect=RuntimeError) as warm_up,
    ):
        ready = check._compiled(torch.device("cpu"), tiny=True, jobs=2)
        first = next(ready)
        assert len(warm_up.call_args_list) == 2 * check.ITEMS_PER_JOB
        items = [first, *ready]
    assert items == check._items(tiny=True)
    assert {call.args[0] for call in warm_up.call_args_list} == set(items)


def test_the_reference_alone_is_nothing_to_check(capsys):
    with use_backend("reference"):
        assert main(TINY) == 1
    assert "no kernels to check" in capsys.readouterr().err
