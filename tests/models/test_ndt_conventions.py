"""NeuralDecisionTree and GroupedLinear behave like torch.nn's own modules."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from neuroforest import ops
from neuroforest.models import NeuralDecisionTree
from neuroforest.nn import GroupedLinear


def tree(**options):
    return NeuralDecisionTree(5, 3, condition=(4,), target=(6,), **options)


def batch(*shape):
    return 3 * torch.randn(*shape, 5), torch.randint(3, shape)


def step(model, *inputs):
    loss = model(*inputs)
    return loss, torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("shape", [(), (2, 3), (0,), (2, 0)])
def test_leading_dimensions_and_an_empty_batch(shape):
    model, (x, labels) = tree(), batch(*shape)
    assert (model(x).shape, model.route(x).shape) == ((*shape, 3), shape)
    found = step(model, x, labels)
    assert_close(found, step(model, x.reshape(-1, 5), labels.reshape(-1)), equal_nan=True)
    assert all(grad.isfinite().all() and (x.numel() or not grad.any()) for grad in found[1])


def test_a_weight_counts_like_repeated_rows():
    model, (x, labels), repeats = tree(), batch(30), torch.randint(3, (30,))
    repeated = (tensor.repeat_interleave(repeats, 0) for tensor in (x, labels))
    assert_close(step(model, x, labels, repeats.float()), step(model, *repeated))


def test_a_nan_stays_in_its_own_row():
    model, (x, _) = tree(), batch(6)
    x[2, 0] = torch.nan
    assert model(x).isnan().any(1).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_unscaled_inputs_stay_finite(preset):
    x, labels = batch(20)
    loss, grads = step(NeuralDecisionTree(5, 3, condition=(), target=(), preset=preset), 1e20 * x, labels)
    assert loss.isfinite() and all(grad.isfinite().all() for grad in grads)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtype_argument(dtype):
    model, (x, labels) = tree(dtype=dtype), batch(9)
    loss, grads = step(model, x.to(dtype), labels)
    assert {model(x.to(dtype)).dtype, *(grad.dtype for grad in grads)} == {dtype} and loss.isfinite()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_autocast_gives_an_fp32_loss_and_gradients(preset):
    model, inputs = tree(preset=preset), batch(40)
    with torch.autocast("cpu", torch.bfloat16):
        loss, grads = step(model, *inputs)
    assert {loss.dtype, *(grad.dtype for grad in grads)} == {torch.float32}
    assert_close(loss, model(*inputs), rtol=0.05, atol=0)


@pytest.mark.parametrize(
    "build", [tree, lambda **options: GroupedLinear(5, 3, groups=4, **options)], ids=["tree", "linear"]
)
def test_meta_device_then_reset_parameters(build):
    module = build(device="meta").to_empty(device="cpu")
    torch.manual_seed(1)
    module.reset_parameters()
    torch.manual_seed(1)
    assert_close(module.state_dict(), build().state_dict(), rtol=0, atol=0)


def test_grouped_linear_is_one_linear_layer_per_group():
    layer, rows = GroupedLinear(5, 3, groups=2), torch.randn(4, 5)
    out = layer(rows, ops.partition(torch.tensor([0, 1, 1, 1]), 2))
    assert_close(out[1:], nn.functional.linear(rows[1:], layer.weight[1], layer.bias[1]))
    assert repr(layer) == "GroupedLinear(in_features=5, out_features=3, groups=2, bias=True)"


@pytest.mark.parametrize("target", [(6,), nn.Linear(5, 3)], ids=["mlp", "module"])
def test_copies_remember_which_leaves_were_trained(target):
    model, loaded = (NeuralDecisionTree(5, 3, depth=4, condition=(), target=target) for _ in range(2))
    model(*batch(2))
    loaded.load_state_dict(model.state_dict())
    x, _ = batch(50)
    for other in [loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]:
        assert torch.equal(other.eval()(x), model.eval()(x))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_compile_with_a_dynamic_batch(preset):
    torch.compiler.reset()
    model = tree(preset=preset)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in [(11, "default"), (19, "fail_on_recompile")]:
        inputs = batch(rows)
        with torch.compiler.set_stance(stance):
            found = step(compiled, *inputs)
        assert model.visited[model.route(inputs[0])].all()
        assert_close(found, step(model, *inputs))


def test_export_with_a_dynamic_batch():
    model = tree().eval()
    program = torch.export.export(model, batch(7)[:1], dynamic_shapes=({0: torch.export.Dim("batch")},))
    x, _ = batch(13)
    assert_close(program.module()(x), model(x))


def test_per_sample_gradients():
    model, (x, labels) = tree(), batch(4)

    def loss(parameters, row, label):
        return torch.func.functional_call(model, parameters, (row, label))

    found = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(dict(model.named_parameters()), x, labels)
    for row in range(4):
        assert_close([grads[row] for grads in found.values()], list(step(model, x[row], labels[row])[1]))


def test_activation_checkpointing():
    model, inputs = tree(), batch(9)
    found = torch.autograd.grad(checkpoint(model, *inputs, use_reentrant=False), list(model.parameters()))
    assert_close(found, step(model, *inputs)[1])
