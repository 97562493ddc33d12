"""Log-probabilities stay finite and keep a gradient, however deep the trees and narrow the dtype."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

from neuroforest.backends.gates import GATES
from neuroforest.nn import NeuralForest, ObliviousForest

PRECISIONS = ["float32", "bfloat16", "float16", "autocast bfloat16", "autocast float16"]


def log_loss(forest, x, y, precision):
    """Runs backward too. The parameters are already rounded to what both half dtypes hold."""
    dtype, autocast = getattr(torch, precision.split()[-1]), precision.startswith("autocast")
    if not autocast:
        forest, x = forest.to(dtype), x.to(dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        out = forest(x)
    assert out.dtype == x.dtype
    assert out.isfinite().all()
    loss = F.nll_loss(out, y)
    loss.backward()
    return loss.item()


def deep_forest():
    return NeuralForest(6, 4, trees=2, depth=12, leaves="probability").bfloat16().float()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_depth_12_matches_fp64_where_the_right_class_is_very_unlikely(precision):
    forest, x, y = deep_forest(), torch.randn(8, 6).bfloat16().float(), torch.zeros(8, dtype=torch.long)
    with torch.no_grad():
        forest.leaves[..., 0] = -30
    exact = copy.deepcopy(forest)
    assert log_loss(forest, x, y, precision) == pytest.approx(log_loss(exact, x, y, "float64"), rel=1e-2)
    for found, expected in zip(forest.parameters(), exact.parameters()):
        assert F.cosine_similarity(found.grad.double().flatten(), expected.grad.flatten(), 0) > 0.99


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_hopeless_row_still_teaches_its_leaves(precision):
    forest, y = deep_forest(), torch.zeros(8, dtype=torch.long)
    with torch.no_grad():
        forest.leaves[..., 0] = -1000
    assert 40 < log_loss(forest, 1000 * torch.randn(8, 6), y, precision) < 50
    assert all(parameter.grad.isfinite().all() for parameter in forest.parameters())
    assert forest.leaves.grad[..., 0].double().sum().item() == pytest.approx(-1, rel=2e-2)


def test_a_tree_with_no_weight_has_finite_log_probabilities():
    forest = NeuralForest(6, 4, trees=2, depth=2, leaves="probability")
    out = forest(torch.randn(3, 6), tree_weights=torch.tensor([2.0, 0.0]), per_tree=True)
    out.sum().backward()
    assert out.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in forest.parameters())


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("layer", [NeuralForest, ObliviousForest])
def test_unscaled_input_stays_finite_and_nan_stays_in_its_row(layer, gate):
    forest, x = layer(6, 4, trees=3, depth=5, gate=gate), 1e12 * torch.randn(8, 6)
    out = forest(x)
    out.sum().backward()
    assert all(tensor.isfinite().all() for tensor in [out, *(parameter.grad for parameter in forest.parameters())])
    x[2] = math.nan
    assert forest(x).isnan().any(-1).tolist() == [row == 2 for row in range(8)]
