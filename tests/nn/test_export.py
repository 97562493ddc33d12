"""The forest layers compile and export, with a dynamic batch."""

import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from neuroforest.nn import NeuralForest, ObliviousForest, initialize_forests, one_path

DYNAMIC_BATCH = ({0: torch.export.Dim("batch")},)


@pytest.fixture
def model():
    layers = nn.Sequential(
        ObliviousForest(5, 6, trees=4, depth=2),
        NeuralForest(6, 4, trees=3, depth=2, leaves="logit", gate="smoothstep"),
        NeuralForest(4, 3, trees=3, depth=3, leaves="probability", features_per_tree=2),
    )
    nn.init.normal_(layers[0].feature_scores, std=2)
    nn.init.normal_(layers[1].leaves)
    initialize_forests(layers, torch.randn(30, 5))
    return layers


def assert_same_training_step(other, model, rows):
    x = torch.randn(rows, 5)
    found, expected = other(x), model(x)
    assert_close(found, expected)
    gradients = torch.autograd.grad(found.sum(), list(other.parameters()))
    assert_close(gradients, torch.autograd.grad(expected.sum(), list(model.parameters())))


def test_one_compiled_graph_serves_every_batch_size(model):
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_training_step(compiled, model, 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_training_step(compiled, model, 33)


def test_balance_penalty_compiles():
    forest, x = NeuralForest(5, 3, trees=3, depth=2), torch.randn(7, 5)
    compiled = torch.compile(forest.balance_penalty, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(compiled(x), forest.balance_penalty(x))
    compiled = torch.compile(forest, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(compiled(x, with_penalty=True), (forest(x), forest.balance_penalty(x)))


def test_export(model):
    program = torch.export.export(model, (torch.randn(7, 5),), dynamic_shapes=DYNAMIC_BATCH)
    assert_same_training_step(program.module(), model, 33)


@pytest.mark.parametrize("prepare", [nn.Module.eval, one_path])
def test_onnx(model, prepare, tmp_path):
    model, path, x = prepare(model), tmp_path / "model.onnx", torch.randn(33, 5)
    torch.onnx.export(model, (torch.randn(7, 5),), path, input_names=["x"], dynamic_shapes=DYNAMIC_BATCH)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(found), model(x))
