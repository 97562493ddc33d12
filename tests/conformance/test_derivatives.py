"""Second derivatives, forward mode and torch.func."""

import pytest
import torch
from torch.autograd import forward_ad

from neuroforest import use_backend
from tests.conformance.compare import assert_close, floats, step, upstream


@pytest.fixture
def inputs(target, entry):
    return entry.inputs(target.device, rows=3, dtype=torch.float64)


def of_first(entry, inputs):
    return lambda first: entry.call(first, *inputs[1:])


def test_finite_differences(entry, inputs):
    if not entry.true_gradient:
        pytest.skip("the gradient is a surrogate")
    assert torch.autograd.gradcheck(entry.call, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(entry.call, inputs, fast_mode=True)


def test_a_gradient_penalty(entry, inputs):
    def penalty_gradients():
        grads = torch.autograd.grad(entry.call(*inputs).add(1).square().sum(), floats(inputs), create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), floats(inputs))

    with torch.autograd.graph.save_on_cpu():
        found = penalty_gradients()
    with use_backend("reference"):
        assert_close(found, penalty_gradients(), 1e-10)


def test_func_grad(entry, inputs):
    out, expected, *_ = step(entry.call, inputs)
    found = torch.func.grad(lambda first: (of_first(entry, inputs)(first) * upstream(out)).sum())(inputs[0])
    assert_close(found, expected, 1e-10)


def test_vmap_over_each_input(target, entry, inputs):
    others = entry.inputs(target.device, rows=3, dtype=torch.float64)
    for index, other in enumerate(others):

        def call(tensor, index=index):
            return entry.call(*inputs[:index], tensor, *inputs[index + 1 :])

        found = torch.func.vmap(call)(torch.stack([inputs[index], other]))
        assert_close(found, torch.stack([call(inputs[index]), call(other)]), 1e-10)


def test_jvp_agrees_with_the_gradient(entry, inputs):
    out, grad, *_ = step(entry.call, inputs)
    tangent = torch.randn_like(inputs[0])
    _, by_func = torch.func.jvp(of_first(entry, inputs), (inputs[0],), (tangent,))
    with forward_ad.dual_level():
        by_dual = forward_ad.unpack_dual(of_first(entry, inputs)(forward_ad.make_dual(inputs[0], tangent))).tangent
    assert_close(by_dual, by_func, 1e-10)
    assert_close((by_func * upstream(out)).sum(), (grad * tangent).sum(), 1e-10)


def test_batched_gradients(entry, inputs):
    out, *expected = step(entry.call, inputs)
    grads = torch.stack([upstream(out), -upstream(out)])
    found = torch.autograd.grad(entry.call(*inputs), floats(inputs), grads, is_grads_batched=True)
    assert_close(list(found), [torch.stack([grad, -grad]) for grad in expected], 1e-10)
