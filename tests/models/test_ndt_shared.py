"""SharedDecisionTree against the plain tree that it folds into."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from neuroforest.models import NeuralDecisionTree, SharedDecisionTree

SMALL = {"depth": 2, "condition": (5,), "target": (7, 4)}


def scrambled(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    return model


@pytest.mark.parametrize(
    ("tree", "sharing"),
    [
        (SMALL, {}),
        ({"depth": 3, "condition": (5, 4), "target": (7,), "dropout": 0.5}, {"own": (0, 0.3), "stray": 0.5}),
        ({"depth": 2, "condition": (), "target": (), "features": nn.Linear(6, 6)}, {"teaching": 1}),
        ({"depth": 0, "target": (4,)}, {"teaching": 0.5}),
        (SMALL, {"own": 0, "teaching": 0}),
    ],
)
def test_the_folded_tree_is_a_plain_one_that_computes_the_same(target, tree, sharing):
    model = scrambled(SharedDecisionTree(6, 3, **tree, **sharing)).to(target.device, torch.float64)
    x = (4 + 3 * torch.randn(200, 6)).to(target.device, torch.float64)
    model.initialize_from(x)
    model(x[:3])
    plain = NeuralDecisionTree(6, 3, **tree).to(target.device, torch.float64).eval()
    plain.load_state_dict(model.eval().folded().state_dict())
    for folded in (plain, model.folded()):
        assert type(folded) is NeuralDecisionTree
        assert_close((folded(x), folded.route(x), folded.visited), (model(x), model.route(x), model.visited))


def test_without_teaching_the_loss_is_the_plain_trees():
    model = scrambled(SharedDecisionTree(6, 3, **SMALL, teaching=0, balance=0.7, gain_weight=2)).double()
    x, labels, weights = torch.randn(40, 6).double(), torch.randint(3, (40,)), torch.rand(40)
    assert_close(model.loss(x, labels, weights), model.folded().loss(x, labels, weights))


def test_teaching_mixes_the_label_with_what_the_path_predicts():
    model = scrambled(SharedDecisionTree(6, 3, depth=2, condition=(), target=(4,), teaching=0.25, gain_weight=0))
    x, labels = torch.randn(40, 6), torch.randint(3, (40,))
    first, second = (level.classes(x) for level in model.conditions)
    trust = (4 * model.trust).sigmoid()
    together = trust * (first + second).detach() / 2 + (1 - trust) * model(x).detach()
    mixed = 0.75 * F.one_hot(labels, 3) + 0.25 * together.softmax(1).detach()
    expected = F.cross_entropy(model(x), mixed) + sum(F.cross_entropy(z, labels) for z in (first, second, together))
    parameters = list(model.parameters())
    found = model.loss(x, labels)
    assert_close(*((loss, torch.autograd.grad(loss, parameters, materialize_grads=True)) for loss in (found, expected)))


def test_a_row_moves_other_leaves_by_how_much_of_its_path_they_share():
    model = SharedDecisionTree(6, 3, depth=2, condition=(5,), target=(), own=1.0).double()
    x, before = torch.randn(1, 6).double(), model.folded().targets.layers[0].weight
    leaf = int(model.route(x))
    model.loss(x, torch.tensor([0])).backward()
    torch.optim.SGD(model.targets.parameters(), lr=1).step()
    moved = (model.folded().targets.layers[0].weight - before).flatten(1).norm(dim=1)
    own, sibling, cousin = moved[[leaf, leaf ^ 1, leaf ^ 2]]
    assert_close(torch.stack([own, sibling]) / cousin, torch.tensor([1.5, 1.25]).double())


def test_rows_stray_only_in_training_and_to_every_other_leaf():
    model = SharedDecisionTree(1, 4, depth=2, condition=(), target=(), own=2, stray=0.4)
    with torch.no_grad():  # each leaf names itself
        model.targets.layers[0].levels[2].bias.copy_(100 * torch.eye(4))
    x = torch.zeros(20_000, 1)
    leaves = model.route(x)
    shares = (model(x).argmax(1) ^ leaves).bincount() / len(x)
    assert_close(shares, torch.tensor([0.64, 0.16, 0.16, 0.04]), atol=0.015, rtol=0)
    assert torch.equal(model.eval()(x).argmax(1), leaves)


def test_training_the_folded_tree_leaves_the_shared_one_alone():
    model, x = SharedDecisionTree(6, 3, **SMALL, features=nn.Linear(6, 6), own=0).eval(), torch.randn(9, 6)
    before = model(x)
    scrambled(model.folded())
    assert_close(model(x), before)


def test_folding_leaves_frozen_features_frozen():
    model, x = SharedDecisionTree(6, 3, **SMALL, features=nn.BatchNorm1d(6).eval()), 5 + torch.randn(9, 6)
    folded = model.folded()
    assert folded.training and not folded.features.training
    assert_close(folded(x), model(x))


def test_constant_inputs_are_only_centred():
    model = SharedDecisionTree(6, 3, **SMALL)
    model.initialize_from(torch.full((5, 6), 2.0))
    assert model.input_scale == 1 and (model.input_offset == -2).all()


def test_a_step_reads_no_value_on_the_host():
    with torch.device("meta"):
        model = SharedDecisionTree(6, 3, **SMALL, own=(0, 1, 1), stray=0.3)
        model.loss(torch.randn(8, 6), torch.zeros(8, dtype=torch.int64)).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_autocast_gives_an_fp32_loss():
    model = SharedDecisionTree(6, 3, **SMALL, teaching=0.5)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(torch.randn(8, 6), torch.randint(3, (8,)))
    loss.backward()
    assert loss.dtype == torch.float32 and all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SharedDecisionTree(6, 3, target=nn.Linear(6, 3)), "hidden sizes"),
        (lambda: SharedDecisionTree(6, 3, preset="paper"), "default preset"),
        (lambda: SharedDecisionTree(6, 3, own=float("nan")), "own must"),
        (lambda: SharedDecisionTree(6, 3, teaching=2), "teaching must"),
        (lambda: SharedDecisionTree(6, 3, own=(1, 1)), "or 3 of them"),
        (lambda: SharedDecisionTree(6, 3, stray=-1), "stray must"),
        (lambda: SharedDecisionTree(6, 3).initialize_from(torch.empty(0, 6)), "at least one row"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
