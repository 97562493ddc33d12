"""The forest layers behave like torch.nn's own."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from neuroforest.nn import NeuralForest, ObliviousForest

LAYERS = {
    "neural": partial(NeuralForest, trees=4, depth=3),
    "subsets": partial(NeuralForest, trees=4, depth=3, leaves="probability", features_per_tree=2),
    "oblivious": partial(ObliviousForest, trees=4, depth=3),
}


@pytest.fixture(params=list(LAYERS))
def layer(request):
    return LAYERS[request.param]


@pytest.mark.parametrize("batch", [(), (0,), (7,), (2, 0, 3), (2, 3)])
def test_leading_dimensions(layer, batch):
    forest, x = layer(5, 2), torch.randn(*batch, 5)
    assert forest(x).shape == (*batch, 2)
    assert forest(x, per_tree=True).shape == (*batch, 4, 2)
    forest(x).square().sum().backward()
    assert all(parameter.grad.any() == (x.numel() > 0) for parameter in forest.parameters())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_dtype_argument(layer, dtype):
    forest, x = layer(5, 2, dtype=dtype), torch.randn(7, 5, dtype=dtype)
    forest.initialize_from(x)
    assert {parameter.dtype for parameter in forest.parameters()} == {forest(x).dtype} == {dtype}
    assert_close(forest(x).double(), forest.double()(x.double()), rtol=0, atol=2e-2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_fp32_outputs_and_gradients(layer, dtype):
    forest, x = layer(5, 2), torch.randn(7, 5).to(dtype)
    with torch.autocast("cpu", dtype):
        out = forest(x)
    out.sum().backward()
    assert_close(out, forest(x.float()), rtol=0, atol=2e-2)
    assert {parameter.grad.dtype for parameter in forest.parameters()} == {torch.float32}


def test_meta_device_then_reset_parameters(layer):
    forest = layer(5, 2, device="meta")
    assert forest(torch.empty(7, 5, device="meta")).shape == (7, 2)
    forest.to_empty(device="cpu")
    torch.manual_seed(1)
    forest.reset_parameters()
    torch.manual_seed(1)
    assert_close(forest.state_dict(), layer(5, 2).state_dict(), rtol=0, atol=0)


def test_copies_give_the_same_output_after_data_aware_initialisation(layer):
    forest, loaded, x = layer(5, 2), layer(5, 2), torch.randn(7, 5)
    forest.initialize_from(3 + torch.randn(50, 5))
    loaded.load_state_dict(forest.state_dict())
    for other in [loaded, copy.deepcopy(forest), pickle.loads(pickle.dumps(forest))]:
        assert torch.equal(other(x), forest(x))


def test_state_dict_keys_are_those_of_saved_models():
    assert {name: list(layer(5, 2).state_dict()) for name, layer in LAYERS.items()} == {
        "neural": ["weight", "bias", "leaves"],
        "subsets": ["weight", "bias", "leaves", "feature_mask"],
        "oblivious": ["feature_scores", "threshold", "log_temperature", "leaves"],
    }


def test_repr_rebuilds_the_layer(layer):
    forest = layer(np.int64(5), 2, gate="smoothstep")
    rebuilt = eval(repr(forest))
    assert repr(rebuilt) == repr(forest)
    rebuilt.load_state_dict(forest.state_dict())
    x = torch.randn(7, 5)
    assert torch.equal(rebuilt(x), forest(x))


def test_per_row_gradients_through_torch_func(layer):
    forest, x = layer(5, 2), torch.randn(3, 5)
    parameters = dict(forest.named_parameters())
    gradient = torch.func.grad(lambda values, row: torch.func.functional_call(forest, values, row)[0])
    found = torch.func.vmap(gradient, (None, 0))(parameters, x)
    assert_close([rows[1] for rows in found.values()], torch.autograd.grad(forest(x)[1, 0], list(parameters.values())))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"depth": 40}, ValueError, "depth must be from 1 to 16, got 40"),
        ({"depth": 0}, ValueError, "depth must be at least 1"),
        ({"depth": 2.0}, TypeError, "depth must be an integer"),
        ({"trees": -1}, ValueError, "trees must be at least 1"),
        ({"gate": "relu"}, ValueError, "gate must be one of sigmoid"),
    ],
)
def test_bad_options_are_refused_before_allocating(layer, options, error, message, monkeypatch):
    monkeypatch.delattr(torch, "empty")
    with pytest.raises(error, match=message):
        layer(5, 2, **options)


@pytest.mark.parametrize("options", [{"leaves": "soft"}, {"features_per_tree": 6}, {"features_per_tree": 0}])
def test_bad_leaves_and_subsets_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        NeuralForest(5, 2, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(7, 4), r"x must have shape \[..., in_features\] = \[..., 5\], got \[7, 4\]"),
        (torch.zeros(7, 5, dtype=torch.long), "x must have a floating dtype"),
        (np.zeros((7, 5)), "x must be a Tensor"),
        (torch.zeros(7, 5, dtype=torch.float64), "must have the dtype of x"),
    ],
)
def test_bad_input_is_named(layer, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layer(5, 2)(x)
