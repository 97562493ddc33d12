import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from benchmarks import plain_grcan
from neuroforest.models import GrCAN

SMALL = {"channels": 4, "width": 8, "trees": 3, "depth": 2}
SHAPES = [(1,), (5,), (1, 1), (2, 13), (1, 1, 1), (1, 8, 8), (3, 9, 6)]


def small_model(shape=(3, 9, 6), **settings):
    model = GrCAN(shape, 3, **(SMALL | settings))
    for head in model.forest.heads:
        nn.init.normal_(head.leaves)
    return model


def batch(shape=(3, 9, 6), rows=6, dtype=torch.float32):
    return torch.rand(rows, *shape, dtype=dtype), torch.randint(3, (rows,))


def gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("shape", [(5,), (2, 13), (3, 9, 6)])
def test_loss_and_gradients_follow_the_formulas(shape):
    model = small_model(shape, preset="paper", boost_modules=2, rho=0.7, dtype=torch.float64).eval()
    x, y = batch(shape, dtype=torch.float64)
    loss, expected = model.loss(x, y), plain_grcan.paper_loss(model, x, y)
    assert_close(loss, expected)
    assert_close(gradients(loss, model), gradients(expected, model))


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("shape", SHAPES)
def test_any_input_size_is_classified_and_rebuilt(shape, preset):
    model = small_model(shape, preset=preset, convolutions=3)
    x, y = batch(shape)
    assert_close(model(x).exp().sum(1), torch.ones(6))
    assert model.reconstruct(x).shape == x.shape
    assert len(gradients(model.loss(x, y), model)) == len(list(model.parameters()))
    assert model.eval()(x[:0]).shape == (0, 3)


def test_the_papers_options_shape_the_model():
    model = small_model(preset="paper", activation="tanh", convolutions=3, dense_layers=2, boost_modules=2, rho=0.5)
    kinds = [type(module) for module in model.modules()]
    counts = [kinds.count(kind) for kind in (nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.Tanh, nn.Sigmoid)]
    assert counts == [3, 3, 2, 7, 0]
    assert [head.leaves.shape for head in model.forest.heads] == [(3, 4, 3)] * 2
    assert model.forest.rho == 0.5


def test_with_no_layers_the_forest_sees_the_input():
    model, (x, _) = small_model((5,), dense_layers=0), batch((5,))
    assert_close(model(x), model.forest(x))
    with pytest.raises(ValueError, match="no decoder"):
        model.reconstruct(x)


def test_stacked_sigmoids_start_neither_flat_nor_saturated():
    features = GrCAN((1, 16, 16), 3, preset="paper", dense_layers=2, trees=1).features(torch.randn(64, 1, 16, 16))
    assert features.mean().item() == pytest.approx(0.5, abs=0.1)
    assert features.std(0).mean() > 0.05


def test_an_encoder_and_decoder_of_your_own_are_trained_and_never_reset():
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(162, 7), nn.BatchNorm1d(7))
    decoder = nn.Sequential(nn.Linear(7, 162), nn.Unflatten(1, (3, 9, 6)))
    before = copy.deepcopy([encoder.state_dict(), decoder.state_dict()])
    model = small_model(preset="paper", encoder=encoder, decoder=decoder)
    model.reset_parameters()
    assert_close([encoder.state_dict(), decoder.state_dict()], before)
    assert encoder[2].training
    model.loss(*batch()).backward()
    assert encoder[1].weight.grad.any() and decoder[0].weight.grad.any()
    assert small_model(encoder=encoder).decoder is None


def test_a_weight_counts_as_repeats_of_its_row():
    model, (x, y) = small_model().eval(), batch(rows=3)
    repeated = torch.tensor([0, 0, 2])
    assert_close(model.loss(x, y, torch.tensor([2.0, 0.0, 1.0])), model.loss(x[repeated], y[repeated]))


def test_copies_give_the_same_output():
    model, (x, _) = small_model().eval(), batch()
    loaded = small_model().eval()
    loaded.load_state_dict(model.state_dict())
    for other in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(x), model(x))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_model_built_on_meta_can_be_materialised(preset):
    models = [small_model(preset=preset, device="meta").to_empty(device="cpu"), small_model(preset=preset)]
    for model in models:
        torch.manual_seed(1)
        model.reset_parameters()
    assert_close(*(model.state_dict() for model in models))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_autocast_stays_close_to_fp32(preset):
    model, (x, y) = small_model(preset=preset).eval(), batch()
    with torch.autocast("cpu", torch.bfloat16):
        output, loss = model(x), model.loss(x, y)
    assert_close(output, model(x), atol=0.03, rtol=0)
    assert_close(loss, model.loss(x, y), atol=0.03, rtol=0)
    assert all(gradient.isfinite().all() for gradient in gradients(loss, model))


def test_the_loss_compiles_whole_for_any_batch_size():
    model = small_model((2, 13), preset="paper").eval()
    compiled = torch.compile(model.loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (6, 11):
        x, y = batch((2, 13), rows)
        assert_close(gradients(compiled(x, y), model), gradients(model.loss(x, y), model))


def test_export_and_onnx_take_any_batch_size():
    model, (x, _) = small_model().eval(), batch(rows=11)
    example, shapes = (batch()[0],), {"x": {0: torch.export.Dim("rows")}}
    assert_close(torch.export.export(model, example, dynamic_shapes=shapes).module()(x), model(x))
    assert_close(torch.onnx.export(model, example, dynamic_shapes=shapes, verbose=False)(x)[0], model(x))


@pytest.mark.parametrize(
    "settings",
    [{"preset": "best"}, {"activation": "gelu"}, {"kernel_size": 4}, {"boost_modules": -1}, {"convolutions": -1}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        small_model(**settings)


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="input_shape"):
        small_model((1, 2, 3, 4))
    with pytest.raises(ValueError, match=r"\[6, 3, 9, 6\], got \[6, 3, 6, 9\]"):
        small_model()(torch.rand(6, 3, 6, 9))
    with pytest.raises(ValueError, match="decoder"):
        small_model(decoder=nn.AdaptiveAvgPool2d(1)).loss(*batch())
