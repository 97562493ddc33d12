"""A frozen layer works out its splits once, and no way of changing it leaves them stale."""

import copy
import gc
import pickle
import weakref
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close

from neuroforest import use_backend
from neuroforest.nn import ObliviousForest, oblivious
from neuroforest.nn.frozen import cached


def make():
    return ObliviousForest(5, 2, trees=4, depth=3, temperature=1.0)


def afresh(layer, x):
    with torch.no_grad(), use_backend("reference"):
        return layer(x)


@pytest.fixture(autouse=True)
def on_the_cpu_kernels():
    with use_backend("cpu"):
        yield


def step(layer, **options):
    for parameter in layer.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.Adam(layer.parameters(), lr=0.3, **options).step()


CHANGES = {
    "step": step,
    "fused step": lambda layer: step(layer, fused=True),
    "load": lambda layer: layer.load_state_dict(make().state_dict()),
    "assign": lambda layer: layer.load_state_dict(make().state_dict(), assign=True),
    "data": lambda layer: layer.threshold.data.add_(1),
    "numpy": lambda layer: layer.feature_scores.detach().numpy()[-1, -1].__setitem__(-1, 9),
    "swap": lambda layer: setattr(layer.log_temperature, "data", torch.randn(3, 4).T),
    "dtype": lambda layer: layer.double(),
    "temperature": lambda layer: setattr(layer, "temperature", 0.3),
    "no temperature": lambda layer: (
        layer.temperature.mul_(2),
        layer(torch.ones(5)),
        setattr(layer, "temperature", None),
    ),
    "selection": lambda layer: setattr(layer, "selection", "sparsemax"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_every_change_is_seen(change, mode):
    layer, x = make(), torch.randn(7, 5)
    with mode():
        layer(x)
    with torch.no_grad():
        CHANGES[change](layer)
    with mode():
        x = x.to(layer.leaves.dtype)
        assert_close(layer(x), afresh(layer, x))


def test_the_splits_are_worked_out_once_and_serve_an_input_that_needs_a_gradient(monkeypatch):
    splits = Mock(wraps=oblivious._affine_splits)
    monkeypatch.setattr(oblivious, "_affine_splits", splits)
    layer, x = make().requires_grad_(False), torch.randn(7, 5, requires_grad=True)
    with torch.inference_mode():
        layer(x)
    found = torch.autograd.grad(layer(x).sum(), x)
    assert splits.call_count == 1
    layer.requires_grad_()(x).sum().backward()
    assert_close(found[0], x.grad)
    assert layer.feature_scores.grad.any()


def test_a_layer_made_in_inference_mode():
    with torch.inference_mode():
        layer, x = make(), torch.randn(7, 5)
        layer(x)
        layer.threshold.add_(1)
        assert_close(layer(x), afresh(layer, x))


@torch.no_grad()
def test_copies_and_programs_carry_nothing_kept():
    layer, x = make(), torch.randn(7, 5)
    size = len(pickle.dumps(layer))
    layer(x)
    assert len(pickle.dumps(layer)) <= size + 50  # a storage's key is its address
    compiled = torch.compile(copy.deepcopy(layer), backend="eager", fullgraph=True)
    others = [copy.deepcopy(layer), compiled, torch.export.export(layer, (x,)).module()]
    for other in others:
        other(x)
    start = layer.threshold.clone()
    for other in [*others, layer]:
        other.threshold.copy_(start + 1)
    for other in others:
        assert_close(other(x), afresh(layer, x))


def test_a_change_in_the_last_byte_of_a_large_tensor_and_the_end_of_its_owner():
    owner, values = torch.nn.Module(), torch.zeros(200_001)
    first = weakref.ref(cached(owner, "copy", torch.clone, values))
    assert cached(owner, "copy", torch.clone, values) is first()
    values[-1] = -0.0
    second = weakref.ref(cached(owner, "copy", torch.clone, values))
    assert second()[-1].signbit() and first() is None
    del owner
    gc.collect()
    assert second() is None


def test_autocast_and_the_function_are_part_of_the_question():
    owner, matrix = torch.nn.Module(), torch.ones(2, 2)
    assert cached(owner, "result", torch.mm, matrix, matrix).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert cached(owner, "result", torch.mm, matrix, matrix).dtype == torch.bfloat16
        assert not cached(owner, "result", torch.sub, matrix, matrix).any()
