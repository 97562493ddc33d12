"""Whatever tensors F.linear takes, our ops take."""

import pytest
import torch

from neuroforest import ops
from tests.conformance.compare import assert_close, assert_identical, floats, reference_step, step, upstream
from tests.conformance.entries import ENTRIES


def test_every_public_op_has_an_entry():
    covered = {name for entry in ENTRIES.values() for name in entry.ops}
    assert covered == {name for name in ops.__all__ if name.islower()}


def test_results_equal_the_reference_and_repeat_bit_for_bit(target, entry):
    inputs = entry.inputs(target.device, rows=70)
    before = [tensor.clone() for tensor in inputs]
    first = step(entry.call, inputs)
    assert_close(first, reference_step(entry.call, inputs))
    assert_identical(step(entry.call, inputs), first)
    assert_identical(inputs, before)


def _transposed(tensor):
    order = list(range(tensor.dim()))[::-1]
    return tensor.permute(order).contiguous().permute(order)


def _spaced(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


def _unaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def _lazily_negated(tensor):
    return torch._neg_view(-tensor)


@pytest.mark.parametrize("layout", [_transposed, _spaced, _unaligned, _lazily_negated])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_strides_and_storage_offsets(target, entry, layout, dtype):
    inputs = entry.inputs(target.device, dtype=dtype)
    views = [layout(tensor) for tensor in inputs]
    out = entry.call(*views)
    grads = torch.autograd.grad(out, floats(views), layout(upstream(out)))
    assert_close([out, *grads], step(entry.call, inputs), 4 * torch.finfo(dtype).eps)


def test_expanded_inputs_and_gradient(target, entry):
    inputs = [tensor[:1].expand_as(tensor) for tensor in entry.inputs(target.device)]
    found = torch.autograd.grad(entry.call(*inputs).sum(), floats(inputs))
    copies = [tensor.contiguous() for tensor in inputs]
    out = entry.call(*copies)
    assert_close(found, torch.autograd.grad(out, floats(copies), torch.ones_like(out)))


@pytest.mark.parametrize("batch", [(), (2, 3), (2, 1, 3), (2, 0)])
def test_leading_dimensions(target, entry, batch):
    if not entry.leading_dimensions:
        pytest.skip("takes exactly one batch dimension")

    def reshaped(*inputs):
        inputs = [t.reshape(batch + t.shape[1:]) if entry.has_rows(i) else t for i, t in enumerate(inputs)]
        out = entry.call(*inputs)
        assert out.shape[: len(batch)] == batch
        return out.reshape(rows, *out.shape[len(batch) :])

    rows = torch.Size(batch).numel()
    inputs = entry.inputs(target.device, rows)
    assert_close(step(reshaped, inputs), step(entry.call, inputs))


def test_an_empty_batch_gives_exact_zeros(target, entry):
    inputs = entry.inputs(target.device, rows=0)
    found = step(entry.call, inputs)
    assert_identical(found[1:], [torch.zeros_like(tensor) for tensor in floats(inputs)])
    assert_identical(found[0], reference_step(entry.call, inputs)[0])


def test_a_zero_gradient_with_no_storage(target, entry):
    inputs = entry.inputs(target.device)
    found = torch.autograd.grad(entry.call(*inputs).sgn().sum(), floats(inputs))
    assert_identical([tensor.clone() for tensor in found], [torch.zeros_like(tensor) for tensor in floats(inputs)])


def test_only_some_inputs_need_gradients(target, entry):
    inputs = entry.inputs(target.device)
    out, *grads = step(entry.call, inputs)
    for wanted, expected in zip(floats(inputs), grads):
        assert_close(step(entry.call, [t if t is wanted else t.detach() for t in inputs]), [out, expected])


def test_the_output_can_be_changed_in_place(target, entry):
    inputs = entry.inputs(target.device)
    found = step(lambda *tensors: entry.call(*tensors).mul_(2), inputs)
    assert_close(found, [2 * tensor for tensor in step(entry.call, inputs)])


def test_backward_twice_with_a_retained_graph(target, entry):
    inputs = entry.inputs(target.device)
    out = entry.call(*inputs)
    grad = upstream(out)
    first = [tensor.clone() for tensor in torch.autograd.grad(out, floats(inputs), grad, retain_graph=True)]
    assert_identical(list(torch.autograd.grad(out, floats(inputs), grad)), first)
    assert_identical(grad, upstream(out))


def test_a_nan_stays_in_its_own_row(target, entry):
    if not entry.by_row:
        pytest.skip("mixes rows by definition")
    inputs = entry.inputs(target.device)
    clean = entry.call(*inputs)
    with torch.no_grad():
        inputs[0][2] = torch.nan
    others = [0, 1, 3, 4, 5]
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            out = entry.call(*inputs)
        assert_close(out[others], clean[others])
        assert_identical(out[2].isnan(), reference_step(entry.call, inputs)[0][2].isnan())
