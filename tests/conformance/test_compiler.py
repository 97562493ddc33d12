"""torch.compile, torch.export, and tensors with no memory behind them."""

import io
import re
from unittest.mock import patch

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from neuroforest import use_backend
from neuroforest.backends import choice
from tests.conformance.compare import AsModule, assert_close, step
from tests.conformance.entries import ENTRIES
from tests.targets import target_fixture


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


# Leaves out the simulated back ends, for slow tests whose route is the same on all of them.
hardware = target_fixture("cpu", "cuda", "triton")


def test_compile_with_a_dynamic_batch(target, entry):
    compiled = torch.compile(AsModule(entry.call), fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in [(11, "default"), (19, "fail_on_recompile")]:
        inputs = entry.inputs(target.device, rows)
        with torch.compiler.set_stance(stance):
            assert_close(step(compiled, inputs), step(entry.call, inputs))


def test_compile_under_autocast(hardware, entry):
    inputs = entry.inputs(hardware.device)
    with torch.autocast(hardware.device, torch.bfloat16):
        compiled = torch.compile(AsModule(entry.call), fullgraph=True, backend="aot_eager")
        assert_close(step(compiled, inputs), step(entry.call, inputs), 2e-2)


def test_inductor_in_reduce_overhead_mode(hardware):
    counts = [len(entry.shapes) for entry in ENTRIES.values()]

    def everything(*inputs):
        outputs, start = [], 0
        for entry, count in zip(ENTRIES.values(), counts):
            outputs.append(entry.call(*inputs[start : start + count]).flatten())
            start += count
        return torch.cat(outputs)

    compiled = torch.compile(everything, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):  # warm up, record, replay
        inputs = [tensor for entry in ENTRIES.values() for tensor in entry.inputs(hardware.device)]
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(step(compiled, inputs), step(everything, inputs))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch_keeps_its_gradient(hardware, entry, strict):
    batch = torch.export.Dim("batch")
    shapes = tuple({0: batch} if entry.has_rows(index) else None for index in range(len(entry.shapes)))
    example = tuple(entry.inputs(hardware.device))
    file = io.BytesIO()
    torch.export.save(torch.export.export(AsModule(entry.call), example, dynamic_shapes=(shapes,), strict=strict), file)
    inputs = entry.inputs(hardware.device, rows=13)
    assert_close(step(torch.export.load(file).module(), inputs), step(entry.call, inputs))


def test_an_exported_program_refuses_other_dtypes(hardware, entry):
    inputs = entry.inputs(hardware.device)
    program = torch.export.export(AsModule(entry.call), tuple(inputs)).module()
    for index, tensor in enumerate(inputs):
        changed = [
            *inputs[:index],
            tensor.double() if tensor.is_floating_point() else tensor.int(),
            *inputs[index + 1 :],
        ]
        try:
            found = program(*changed)
        except (TypeError, RuntimeError) as error:
            assert re.search("dtype|int64", str(error))
        else:
            assert_close(found.float(), entry.call(*inputs))


def describe(tensors):
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def test_meta_and_fake_tensors(target, entry):
    inputs = entry.inputs(target.device)
    expected = describe(step(entry.call, inputs))
    assert describe(step(entry.call, entry.inputs("meta"))) == expected
    with FakeTensorMode() as mode:
        fakes = [mode.from_tensor(tensor) for tensor in inputs]
        assert describe(step(entry.call, fakes)) == expected


class Recorder(TorchDispatchMode):
    """Notes the calls of our registered ops."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "neuroforest":
            self.calls.append((op, arguments))
        return op(*arguments, **(keywords or {}))


def test_opcheck(target, entry):
    with Recorder() as recorder:
        step(entry.call, entry.inputs(target.device))
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    for op, arguments in recorder.calls:
        forward = "backward" not in op.name()
        arguments = [
            a.detach().requires_grad_(forward and a.is_floating_point()) if isinstance(a, torch.Tensor) else a
            for a in arguments
        ]
        traced = ["test_aot_dispatch_dynamic"] if target.backend != "reference" and not target.simulated else []
        assert set(torch.library.opcheck(op, arguments, test_utils=checks + traced).values()) == {"SUCCESS"}


def test_compile_where_only_the_reference_can_run(entry):
    inputs = entry.inputs("cpu")
    with patch.dict(choice.PREFERRED, clear=True), use_backend("auto"):
        choice.resolve.cache_clear()
        found = step(torch.compile(AsModule(entry.call), fullgraph=True, backend="aot_eager"), inputs)
    choice.resolve.cache_clear()
    assert_close(found, step(entry.call, inputs))
