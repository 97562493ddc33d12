import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks import plain_grcan
from neuroforest import ops
from neuroforest.nn import BoostedForest, one_path

VARIANTS = {
    "default": {},
    "paper": {"boost_from": "probability", "per_tree_loss": True},
    "logit leaves": {"leaves": "logit", "heads": 2, "rho": 0.5},
    "three heads": {"boost_from": "probability", "heads": 3, "rho": 0.3},
    "no head": {"heads": 0},
}


def used_forest(**settings):
    """Fresh heads give zero, which would hide a mistake in them."""
    forest = BoostedForest(5, 4, trees=3, depth=3, **settings)
    for head in forest.heads:
        torch.nn.init.normal_(head.leaves)
    return forest


def noisy_rows(count=300):
    x = torch.randn(count, 5)
    return x, (x[:, :4] + 0.3 * torch.randn(count, 4)).argmax(1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_loss_and_gradients_follow_the_formulas(variant):
    forest = used_forest(**VARIANTS[variant], dtype=torch.float64)
    x, y = torch.randn(9, 5, dtype=torch.float64, requires_grad=True), torch.randint(4, (9,))
    scores, expected = plain_grcan.boosted_forest(forest, x, y)
    loss = forest.loss(x, y)
    assert_close(forest.stages(x)[:, -1], scores)
    assert_close(forest(x).exp(), scores.softmax(-1))
    assert_close(loss, expected)
    inputs = [x, *forest.parameters()]
    assert_close(torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, inputs))


def test_every_back_end_follows_the_formulas(target):
    forest = used_forest(heads=2, per_tree_loss=True, device=target.device)
    x, y = (tensor.to(target.device) for tensor in noisy_rows(9))
    losses = forest.loss(x, y), plain_grcan.boosted_forest(forest, x, y)[1]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, list(forest.parameters())) for loss in losses))


@pytest.mark.parametrize("boost_from", ["log_probability", "probability"])
def test_each_head_lowers_the_residual_that_it_is_given(boost_from):
    forest = BoostedForest(5, 4, trees=4, depth=3, heads=2, boost_from=boost_from)
    x, y = noisy_rows()
    optimizer = torch.optim.Adam(forest.heads.parameters(), lr=0.1)
    for _ in range(60):
        optimizer.zero_grad()
        forest.loss(x, y).backward()
        optimizer.step()
    stages = forest.stages(x)
    residuals = F.one_hot(y)[:, None] - stages.softmax(-1)
    given = residuals.square().sum(-1).mean(0)
    unexplained = (residuals[:, :-1] - stages.diff(dim=1)).square().sum(-1).mean(0)
    assert (unexplained < 0.6 * given[:-1]).all()
    assert (given[1:] < 0.8 * given[:-1]).all()
    assert (stages[:, -1].argmax(1) == y).float().mean() > 0.75


def test_heads_change_no_gradient_of_the_base_forest_or_the_features():
    boosted, alone = used_forest(heads=2), used_forest(heads=0)
    alone.base = copy.deepcopy(boosted.base)
    x, y = noisy_rows(9)
    x.requires_grad_()
    assert_close(*(torch.autograd.grad(one.loss(x, y), [x, *one.base.parameters()]) for one in (boosted, alone)))


def test_any_number_of_heads_takes_two_fused_calls(monkeypatch):
    calls, fused = [], ops.forest
    monkeypatch.setattr(ops, "forest", lambda *args, **kwargs: calls.append(1) or fused(*args, **kwargs))
    used_forest(heads=4, per_tree_loss=True).loss(*noisy_rows(9))
    assert len(calls) == 2


def test_calibration_lowers_the_log_loss_and_keeps_the_classes():
    forest = used_forest(boost_from="probability")
    x = torch.randn(500, 5)
    y = torch.multinomial((forest(x) * 10).softmax(-1), 1)[:, 0]
    before = forest(x)
    forest.calibrate(x, y)
    assert forest.temperature.item() == pytest.approx(0.1, rel=0.25)
    assert F.nll_loss(forest(x), y) < F.nll_loss(before, y)
    assert torch.equal(forest(x).argmax(1), before.argmax(1))


def scored(monkeypatch, scores):
    forest = BoostedForest(1, scores.shape[1], trees=1, depth=1)
    monkeypatch.setattr(forest, "stages", lambda x: scores[:, None])
    return forest, torch.zeros(len(scores), 1)


@pytest.mark.parametrize("rows", [1, 8, 500])
def test_rows_without_a_mistake_give_the_confidence_of_the_rule_of_succession(monkeypatch, rows):
    y = torch.arange(rows) % 3
    forest, x = scored(monkeypatch, F.one_hot(y, 3).float())
    forest.calibrate(x, y)
    assert 1 - forest(x).exp().max().item() == pytest.approx(1 / (rows + 2), rel=1e-2)


def test_calibration_weighs_its_rows(monkeypatch):
    forest, x = scored(monkeypatch, torch.tensor([[1.0, 0.0]]).expand(2000, 2))
    y = torch.arange(2000) % 2
    forest.calibrate(x, y, torch.where(y == 0, 4.0, 1.0))
    assert forest(x)[0, 0].exp().item() == pytest.approx(0.8, abs=1e-3)
    with pytest.raises(ValueError, match="weight above 0"):
        forest.calibrate(x, y, torch.zeros(2000))


def test_a_weight_counts_as_repeats_of_its_row():
    forest, (x, y) = used_forest(), noisy_rows(3)
    repeated = torch.tensor([0, 0, 2])
    assert_close(forest.loss(x, y, torch.tensor([2.0, 0.0, 1.0])), forest.loss(x[repeated], y[repeated]))


def test_leading_dimensions_and_an_empty_batch():
    forest, (x, y) = used_forest(per_tree_loss=True), noisy_rows(6)
    assert_close(forest(x.view(2, 3, 5)), forest(x).view(2, 3, 4))
    assert_close(forest(x[0]), forest(x)[0])
    assert_close(forest.loss(x.view(2, 3, 5), y.view(2, 3)), forest.loss(x, y))
    assert forest(x[:0]).shape == (0, 4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_saturated_gates_and_leaves_stay_finite(variant):
    forest, (x, y) = used_forest(**VARIANTS[variant]), noisy_rows(9)
    forest.base.leaves.data *= 1000
    loss = forest.loss(x * 1e6, y)
    assert all(tensor.isfinite().all() for tensor in (loss, *torch.autograd.grad(loss, list(forest.parameters()))))


def test_one_path_hardens_the_heads_too():
    forest, x = used_forest(), torch.randn(9, 5)
    assert_close(one_path(forest)(x), forest(x * 1e6))


def test_reset_parameters_undoes_boosting_and_calibration():
    forest, (x, y) = used_forest(), noisy_rows(9)
    forest.calibrate(x, y)
    forest.reset_parameters()
    assert_close(forest(x), forest.base(x))


@pytest.mark.parametrize(
    "settings",
    [
        {"heads": -1},
        {"rho": float("nan")},
        {"depth": 40},
        {"leaves": "raw"},
        {"boost_from": "zero"},
        {"per_tree_loss": True, "leaves": "logit"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BoostedForest(5, 4, **settings)


@pytest.mark.parametrize(("name", "target_shape", "weights_shape"), [("target", (9, 1), 9), ("weights", (9,), (9, 1))])
def test_shapes_that_would_broadcast_are_refused(name, target_shape, weights_shape):
    with pytest.raises(ValueError, match=name):
        used_forest().loss(torch.randn(9, 5), torch.zeros(target_shape).long(), torch.ones(weights_shape))


@pytest.mark.parametrize(("value", "weight"), [(torch.nan, 1.0), (0.0, torch.inf), (0.0, -1.0)])
def test_calibrating_on_a_bad_row_is_refused_and_keeps_the_temperature(value, weight):
    model, x, weights = BoostedForest(4, 3, trees=2, depth=2), torch.randn(9, 4), torch.ones(9)
    model.temperature.fill_(2)
    x[0, 0], weights[0] = value, weight
    with pytest.raises(ValueError, match="finite"):
        model.calibrate(x, torch.randint(3, (9,)), weights)
    assert model.temperature == 2


def test_a_class_that_is_ruled_out_does_not_move_the_temperature(monkeypatch):
    scores = 3 * torch.randn(200, 1, 2)
    labels = torch.multinomial(scores[:, 0].softmax(-1), 1)[:, 0]
    temperatures = []
    for given in (scores, torch.cat([scores, torch.full((200, 1, 1), -1400.0)], -1)):
        forest = BoostedForest(4, given.shape[-1], trees=1, depth=1)
        monkeypatch.setattr(forest, "stages", lambda x, given=given: given)
        forest.calibrate(torch.zeros(200, 4), labels)
        temperatures.append(float(forest.temperature))
    assert temperatures[1] == pytest.approx(temperatures[0], rel=1e-3)
