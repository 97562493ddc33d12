"""The fused tier's launch settings: the rule's choice, forcing others, and the benchmark that times them."""

from unittest.mock import patch

import pytest

from benchmarks import launch_settings
from neuroforest.backends.cuda import runtime
from neuroforest.backends.cuda.forest import CudaKernels, Pass, Precision, forced_sweep
from neuroforest.backends.shapes import Call
from tests.emulator import HOPPER, emulated_cuda

pytestmark = pytest.mark.emulator

TINY = ["--device", "cpu", "--tiny"]


def chosen(which):
    call = Call(rows=8192, heads=1, trees=128, depth=6, outputs=10, gate=0)
    return runtime.native.chosen_sweep(which, call, 128, Precision.BFLOAT16, (0, 0))


def test_forced_settings_are_the_nearest_possible_and_do_not_last():
    with emulated_cuda(HOPPER._replace(multiprocessors=132)):
        rule = [(2, 4), (1, 2), (1, 2)]
        assert [chosen(which) for which in Pass] == rule
        with forced_sweep(Pass.INPUT_GRADIENT, warpgroups=9, parts=1000):
            assert [chosen(which) for which in Pass] == [rule[0], (2, 128), rule[2]]
        assert [chosen(which) for which in Pass] == rule


def test_the_benchmark_tries_each_pass_and_marks_the_rule(capsys):
    with emulated_cuda():
        assert launch_settings.main([*TINY, "--dtypes", "bf16", "--shapes", "deep,head"]) == 0
    skipped, *lines = capsys.readouterr().out.split("The fastest")[0].splitlines()
    assert skipped.startswith("head") and "not for the fused tier" in skipped
    for which in Pass:
        own = [line for line in lines if which.name.lower() in line]
        assert len(own) == 4  # one or two warpgroups, in one or two parts
        assert ["1.00x the rule's" in line for line in own] == [True, False, False, False]


def test_the_benchmark_fails_on_a_wrong_result(capsys):
    forward = CudaKernels.fused_forward

    def wrong_in_one_part(kernels, forest, out, call, products):
        forward(kernels, forest, out, call, products)
        if runtime.native.chosen_sweep(Pass.OUTPUT, call, forest.x.shape[1], Precision.BFLOAT16, (0, 0)) == (1, 1):
            out[-1] += 1

    with emulated_cuda(), patch.object(CudaKernels, "fused_forward", wrong_in_one_part):
        assert launch_settings.main([*TINY, "--dtypes", "bf16", "--shapes", "shallow"]) == 1
    assert capsys.readouterr().out.split("The fastest")[0].count("WRONG RESULT") == 1
