"""ObliviousForest against its definition. The entmax package is the oracle for its two sparse maps."""

import pytest
import torch
from torch.testing import assert_close

from neuroforest.backends.gates import GATES
from neuroforest.nn import ObliviousForest, oblivious
from tests.nn.tasks import accuracy_after_training

entmax = pytest.importorskip("entmax")


def logits_by_definition(forest, x):
    values = torch.einsum("bf,tdf->btd", x, getattr(entmax, forest.selection)(forest.feature_scores))
    return (values - forest.threshold) / forest.log_temperature.exp()


@pytest.mark.parametrize("selection, gate", [("entmax15", "entmoid15"), ("sparsemax", "sparsemoid")])
def test_output_and_gradients_equal_the_definition(selection, gate):
    forest = ObliviousForest(5, 2, trees=4, depth=3, gate=gate, selection=selection, dtype=torch.float64)
    for parameter in forest.parameters():
        torch.nn.init.normal_(parameter)
    x, weights = torch.randn(30, 5, dtype=torch.float64), torch.rand(30, 4, dtype=torch.float64)
    logits = logits_by_definition(forest, x)
    sides = getattr(entmax, selection)(torch.stack([logits, torch.zeros_like(logits)], -1))
    assert (sides == 0).any()
    terms = torch.einsum("bti,btj,btk,tijkc->btc", *sides.unbind(2), forest.leaves.view(4, 2, 2, 2, 2))
    assert_close(forest(x), terms.mean(1))
    found, expected = forest(x, tree_weights=weights, per_tree=True), terms * weights[..., None]
    assert_close(found, expected)
    grad, parameters = torch.randn_like(found), list(forest.parameters())
    assert_close(torch.autograd.grad(found, parameters, grad), torch.autograd.grad(expected, parameters, grad))


def test_initialize_from_splits_the_rows_and_saturates_no_gate(monkeypatch):
    monkeypatch.setattr(oblivious, "BLOCK_ELEMENTS", 200 * 3 * 7)
    forest = ObliviousForest(5, 2, trees=40, depth=3, dtype=torch.float64)
    x = 500 + 80 * torch.randn(200, 5, dtype=torch.float64)
    forest.initialize_from(x)
    logits = logits_by_definition(forest, x)
    assert_close(logits.abs().amax(0), torch.ones(40, 3, dtype=torch.float64))
    quantiles = (logits < 0).double().mean(0)
    assert quantiles.min() < 0.1 and 0.4 < quantiles.mean() < 0.6 and quantiles.max() > 0.9


@pytest.mark.parametrize("x", [torch.zeros(9, 5), torch.full((9, 5), 7.3), torch.randn(1, 5)])
def test_initialize_from_constant_rows_keeps_temperatures_at_one(x):
    forest = ObliviousForest(5, 2, trees=4, depth=3)
    forest.initialize_from(x)
    assert not forest.log_temperature.any()


@pytest.mark.parametrize("gate", GATES)
def test_default_initialisation_trains(gate):
    assert accuracy_after_training(ObliviousForest(4, 2, trees=16, depth=3, gate=gate)) > 0.9


def test_data_aware_initialisation_trains_on_unscaled_input():
    forest = ObliviousForest(4, 2, trees=16, depth=3)
    forest.initialize_from(3000 + 1000 * torch.randn(256, 4))
    assert accuracy_after_training(forest, scale=1000, shift=3000) > 0.9


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale, offset", [(1, 300), (1e-6, 0)])
def test_unscaled_input_under_autocast(dtype, scale, offset):
    x = torch.randn(64, 5) * scale + offset
    layer = ObliviousForest(5, 3, trees=8, depth=3)
    layer.initialize_from(x)
    with torch.autocast("cpu", dtype):
        out = layer(x)
    torch.testing.assert_close(out, layer(x), rtol=0, atol=0.01)
