"""Autocast, checkpointing, inference and deterministic mode."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from neuroforest.ops.checks import check_floats
from tests.conformance.compare import assert_close, assert_identical, floats, step, upstream


@pytest.mark.parametrize("lower", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("first_is_lower", [False, True])
def test_autocast(target, entry, lower, first_is_lower):
    if lower not in target.dtypes:
        pytest.skip(f"no {lower} here")
    inputs = entry.inputs(target.device)
    inputs[0] = inputs[0].to(lower).float()
    expected = step(entry.call, inputs)
    if first_is_lower:  # as it comes from a layer below
        inputs[0] = inputs[0].to(lower)
    with torch.autocast(target.device, lower):
        found = step(entry.call, inputs)
    dtype = {"lower": lower, "same": inputs[0].dtype}.get(entry.autocast_output, entry.autocast_output)
    assert [tensor.dtype for tensor in found] == [dtype, *(tensor.dtype for tensor in floats(inputs))]
    assert_close([tensor.float() for tensor in found], expected, 6 * torch.finfo(lower).eps)


@pytest.mark.parametrize("device", ["mps", "xpu"])
def test_autocast_on_other_devices(device):
    with FakeTensorMode():
        logits = torch.empty(2, 3, 7, device=device, dtype=torch.float16)
        leaves = torch.empty(3, 8, 2, device=device)
    torch.set_autocast_enabled(device, True)
    try:
        assert check_floats(("logits", "leaves"), (logits, leaves)) == torch.get_autocast_dtype(device)
    finally:
        torch.set_autocast_enabled(device, False)


def test_autocast_leaves_fp64_alone(target, entry):
    inputs = entry.inputs(target.device, dtype=torch.float64)
    with torch.autocast(target.device, torch.float16):
        found = step(entry.call, inputs)
    assert_identical(found, step(entry.call, inputs))


@pytest.mark.parametrize("scale", [64.0, float("inf")])
def test_grad_scaler_steps_or_notices_overflow(target, entry, scale):
    inputs = entry.inputs(target.device)
    parameters = floats(inputs)
    expected = [p.detach() - grad for p, grad in zip(parameters, step(entry.call, inputs)[1:])]
    unchanged = [p.detach().clone() for p in parameters]
    scaler = torch.amp.GradScaler(target.device, init_scale=scale)
    with torch.autocast(target.device, torch.float16):
        out = entry.call(*inputs)
    scaler.scale((out * upstream(out)).float().sum()).backward()
    scaler.step(torch.optim.SGD(parameters, lr=1))
    assert_close(parameters, expected if scale == 64 else unchanged, 6e-3)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(target, entry, reentrant):
    inputs = entry.inputs(target.device)
    out = checkpoint(entry.call, *inputs, use_reentrant=reentrant)
    out.backward(upstream(out))
    assert_close([out, *(tensor.grad for tensor in floats(inputs))], step(entry.call, inputs))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(target, entry, mode):
    inputs = entry.inputs(target.device)
    with mode():
        out = entry.call(*(tensor.clone() for tensor in inputs))
    assert not out.requires_grad
    assert_close(out, entry.call(*inputs))


def test_deterministic_mode(target, entry):
    inputs = entry.inputs(target.device)
    was = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        assert_identical(step(entry.call, inputs), step(entry.call, inputs))
    finally:
        torch.use_deterministic_algorithms(was)
