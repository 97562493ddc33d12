"""A GPU kernel variant is compared with the reference before a result depends on it."""

import logging
import warnings
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from neuroforest import ops, use_backend
from neuroforest.backends import choice, operations
from neuroforest.backends.checking import first_use, samples
from neuroforest.backends.cuda import runtime
from neuroforest.backends.shapes import ForestCall
from tests.backends.checking.faults import BAD_FEATURES, planted
from tests.emulator import emulated_cuda
from tests.ops.forest.cases import Case

pytestmark = pytest.mark.emulator

BAD = Case(rows=20, features=BAD_FEATURES, trees=2, depth=6, dtype=torch.bfloat16)
DIRECTIONS = {"forward": "the output", "backward": "the gradient of weight"}


@pytest.fixture(autouse=True)
def checks(monkeypatch):
    """The emulated kernels are the automatic choice, and nothing has been checked yet."""
    monkeypatch.delenv(first_use.SWITCH, raising=False)
    with (
        patch.dict(choice.PREFERRED, cpu=("cuda",)),
        emulated_cuda(),
        use_backend("auto"),
        patch.multiple(first_use, _trusted={}, _outcomes={}),
        patch.object(first_use, "compare", wraps=first_use.compare) as compare,
    ):
        yield compare


@contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def backends_used(caplog, case):
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "neuroforest"):
        case.results(case.inputs())
    return [record.args[1] for record in caplog.records]


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_fault_is_caught_and_the_user_gets_the_right_result(direction):
    with planted(direction):
        with pytest.warns(RuntimeWarning, match=f"cuda kernels for forest are wrong.*{DIRECTIONS[direction]}") as seen:
            BAD.check("cpu")
        assert len(seen) == 1
        with no_warning():
            BAD.check("cpu")
            replace(BAD, rows=21).check("cpu")


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_with_the_check_off_the_fault_reaches_the_user(direction, monkeypatch, checks):
    monkeypatch.setenv(first_use.SWITCH, "0")
    with planted(direction), pytest.raises(AssertionError):
        BAD.check("cpu")
    assert not checks.called


@pytest.mark.filterwarnings("ignore:neuroforest's cuda kernels for")
@pytest.mark.parametrize("direction, expected", [("forward", ["cpu", "cuda"]), ("backward", ["cuda", "cpu"])])
def test_only_that_variant_goes_to_the_next_back_end(direction, expected, caplog):
    good = replace(BAD, dtype=torch.float16)
    with planted(direction), patch.dict(choice.PREFERRED, cpu=("cuda", "cpu")):
        BAD.check("cpu")
        good.check("cpu")
        assert backends_used(caplog, BAD) == expected
        assert backends_used(caplog, good) == ["cuda", "cuda"]


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_forced_back_end_raises_every_time(direction):
    with planted(direction), use_backend("cuda"):
        for _ in range(2):
            with pytest.raises(RuntimeError, match=f"{DIRECTIONS[direction]} is off by"):
                BAD.results(BAD.inputs())


class Compiled(Case):
    def __call__(self, inputs):
        torch.compiler.reset()
        return torch.compile(lambda given: ops.forest(**given), fullgraph=True, backend="aot_eager")(inputs)


class Checkpointed(Case):
    def __call__(self, inputs):
        return checkpoint(lambda given: ops.forest(**given), inputs, use_reentrant=False)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("wrapper", [Compiled, Checkpointed])
def test_inside_compiled_and_checkpointed_code(direction, wrapper):
    inputs = BAD.inputs()
    with planted(direction), pytest.warns(RuntimeWarning, match="are wrong"):
        found = wrapper(**vars(BAD)).results(inputs)
    BAD.assert_near(found, BAD.exact(inputs))


def test_in_inference_mode_under_autocast():
    inputs = replace(BAD, dtype=torch.float32).inputs()
    with planted("forward"), pytest.warns(RuntimeWarning), torch.inference_mode(), torch.autocast("cpu"):
        out = BAD(inputs)
    torch.testing.assert_close(out, BAD.exact(inputs)["out"].float())


@pytest.mark.parametrize(
    "mode",
    [
        lambda: torch.autocast("cpu", torch.bfloat16),
        lambda: torch.autograd.graph.disable_saved_tensors_hooks("none here"),
        lambda: torch.device("meta"),
    ],
    ids=["autocast to another dtype", "no hooks allowed", "another default device"],
)
def test_the_callers_modes_play_no_part(mode, checks):
    logits = torch.zeros(3, 2, 7, dtype=torch.float16, requires_grad=True)
    with no_warning(), mode():
        ops.leaf_reach(logits).sum().backward()
    assert checks.call_count == 2


def test_wide_rows_are_checked_cheaply_and_a_wrong_byte_is_still_found():
    x = torch.randn(2, 1 << 17, requires_grad=True)
    part, gather = ops.partition(torch.tensor([1, 0]), 2), runtime.native.gather_rows
    with no_warning(), torch.autograd.profiler.profile(profile_memory=True) as profile:
        ops.sub_batch(x, part).backward(x.detach())
    assert max(event.self_cpu_memory_usage for event in profile.function_events) <= 3 * x.nbytes

    def bad_gather(source, links, out, *others):
        gather(source, links, out, *others)
        out.view(-1)[-1] += 1

    with patch.object(runtime.native, "gather_rows", bad_gather), pytest.warns(RuntimeWarning, match="are wrong"):
        assert torch.equal(ops.sub_batch(x.detach(), part), x.flip(0))


def test_a_variant_met_during_capture_is_checked_at_its_next_plain_call(checks):
    with planted("forward"):
        with patch.object(first_use, "is_capturing", return_value=True):
            BAD(BAD.inputs())
        assert not checks.called
        with pytest.warns(RuntimeWarning, match="are wrong"):
            right = BAD(BAD.inputs())
        with patch.object(first_use, "is_capturing", return_value=True):
            assert torch.equal(BAD(BAD.inputs()), right)


def test_each_variant_is_checked_once(checks):
    for rows in (20, 20, 33, 63):
        Case(rows=rows).check("cpu")
    assert checks.call_count == 2
    Case(rows=20, gate="entmoid15").check("cpu", wanted=["x"])
    assert checks.call_count == 4


def test_the_users_data_and_random_numbers_play_no_part():
    inputs, state = Case().inputs(), torch.get_rng_state()
    inputs["x"][0] = torch.nan
    with no_warning():
        assert Case().results(inputs)["out"][0].isnan().all()
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "case",
    [
        Case(rows=67, features=3, trees=120, depth=1, outputs=1, gate="hard", dtype=torch.bfloat16),
        Case(rows=7, features=0, trees=1, depth=1, outputs=1, dtype=torch.bfloat16),
        Case("forest_from_logits", rows=7, trees=4000, depth=2, outputs=20, dtype=torch.float16),
        Case(rows=1100, features=300, trees=1, depth=1, outputs=3000, gate="smoothstep", dtype=torch.float16),
    ],
    ids=["sums that cancel", "single numbers", "the bottom of fp16's range", "its top"],
)
def test_no_false_alarm(case, checks):
    with no_warning():
        case.results(case.inputs())
    assert checks.call_count == 2


def test_the_switch_takes_0_or_1(monkeypatch):
    monkeypatch.setenv(first_use.SWITCH, "off")
    with pytest.raises(ValueError, match="NEUROFOREST_CHECK must be 0 or 1"):
        Case().check("cpu")


def test_every_operation_has_samples():
    defined = {value for value in vars(operations).values() if isinstance(value, operations.Operation)}
    assert defined == set(samples.SAMPLERS)


@pytest.mark.parametrize("features", [0, 1, 200])
@pytest.mark.parametrize("heads, trees, depth", [(1, 10**6, 1), (10**6, 1, 6), (1000, 1000, 10)])
def test_a_huge_call_is_checked_at_a_bounded_size(features, heads, trees, depth):
    call = ForestCall(10**9, features, heads if features else 1, trees, depth, 3, 0, True, None)
    sampler = samples.SAMPLERS[operations.FOREST if features else operations.FOREST_FROM_LOGITS]
    tensors = sampler.draw(samples.Draw(0, fine=True), sampler.reduce(call))
    assert max(tensor.numel() for tensor in tensors) <= 2 * samples.MOST_ELEMENTS
