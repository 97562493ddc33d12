"""NeuralForest against its definition."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import prune
from torch.testing import assert_close

from neuroforest.backends.gates import GATES
from neuroforest.nn import NeuralForest, probability
from neuroforest.nn.forest import LEAF_KINDS
from tests.nn.tasks import accuracy_after_training


def reach_by_definition(forest, x):
    """[rows, trees, 2L - 1]: the reach of every node and then every leaf, breadth-first."""
    left = (torch.einsum("bf,tnf->btn", x, forest.weight) + forest.bias).sigmoid()
    reach = [torch.ones_like(left[..., 0])]
    for node in range(left.shape[-1]):
        reach += [reach[node] * left[..., node], reach[node] * (1 - left[..., node])]
    return torch.stack(reach, -1)


def make(leaves="raw", **options):
    forest = NeuralForest(5, 3, trees=4, depth=3, leaves=leaves, dtype=torch.float64, **options)
    torch.nn.init.normal_(forest.bias)
    return forest, torch.randn(40, 5, dtype=torch.float64), torch.randint(3, (40,))


def assert_same_with_gradients(found, expected, parameters):
    assert_close(found, expected)
    grad = torch.randn_like(found)
    assert_close(torch.autograd.grad(found, parameters, grad), torch.autograd.grad(expected, parameters, grad))


@pytest.mark.parametrize("kind", LEAF_KINDS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("per_tree", [False, True])
def test_output_equals_the_definition(kind, weighted, per_tree):
    forest, x, _ = make(kind)
    weights = torch.rand(40, 4, dtype=torch.float64) if weighted else None
    leaves = forest.leaves.softmax(-1) if kind == "probability" else forest.leaves
    terms = torch.einsum("btl,tlc->btc", reach_by_definition(forest, x)[..., 7:], leaves)
    terms = terms * weights[..., None] if weighted else terms
    mixed = terms if per_tree else terms.mean(1)
    expected = {"raw": mixed, "logit": mixed * 2, "probability": mixed.log()}[kind]
    assert_same_with_gradients(forest(x, tree_weights=weights, per_tree=per_tree), expected, list(forest.parameters()))


@pytest.mark.parametrize("kind", LEAF_KINDS)
@pytest.mark.parametrize("gate", GATES)
def test_default_initialisation_trains(kind, gate):
    assert accuracy_after_training(NeuralForest(4, 2, trees=8, depth=3, leaves=kind, gate=gate)) > 0.9


def test_initialize_from_puts_every_split_through_a_row():
    forest, x, _ = make(features_per_tree=2)
    x = 100 + 30 * x
    forest.initialize_from(x)
    logits = torch.einsum("bf,tnf->btn", x, forest.weight) + forest.bias
    assert logits.abs().amin(0).max() < 1e-10


@pytest.mark.parametrize("scale, shift", [(0.05, 0.03), (1, 0), (1e25, 1e26), (1e-25, 0)])
def test_initialize_from_fits_the_scale_unless_told_not_to(scale, shift):
    forest, x = NeuralForest(20, 3, trees=4, depth=3, features_per_tree=5), shift + scale * torch.randn(200, 20)
    before = forest.weight.clone()
    forest.initialize_from(x, rescale=False)
    assert torch.equal(forest.weight, before)
    forest.initialize_from(x)
    logits = torch.einsum("bf,tnf->btn", x, forest.weight) + forest.bias
    assert_close(logits.var(0, correction=0).mean(-1), torch.full([4], 4.0), rtol=1e-4, atol=0)


@pytest.mark.parametrize("x", [torch.zeros(9, 5), torch.full((9, 5), 7.3), torch.randn(1, 5)])
def test_initialize_from_constant_rows_keeps_the_scale(x):
    forest = NeuralForest(5, 3)
    before = forest.weight.clone()
    forest.initialize_from(x)
    assert torch.equal(forest.weight, before)


def test_initialize_from_refuses_weights_that_would_overflow():
    with pytest.raises(ValueError, match="varies too little"):
        NeuralForest(5, 3, dtype=torch.float16).initialize_from(1e-6 * torch.randn(9, 5).half())


@pytest.mark.parametrize("kind", ["raw", "logit", "probability"])
def test_one_call_gives_the_output_and_the_penalty(kind):
    forest, x, _ = make(kind)
    out, penalty = forest(x, with_penalty=True)
    assert_same_with_gradients(out + penalty, forest(x) + forest.balance_penalty(x), list(forest.parameters()))


def test_a_tree_sees_only_its_own_features():
    forest, x, _ = make(features_per_tree=2)
    torch.nn.init.normal_(forest.weight)
    assert forest.feature_mask.sum(-1).tolist() == [2] * 4
    assert len(forest.feature_mask.unique(dim=0)) > 1
    jacobian = torch.autograd.functional.jacobian(lambda row: forest(row, per_tree=True), x[0])
    assert torch.equal(jacobian.ne(0).any(1), forest.feature_mask)
    forest(x).sum().backward()
    assert torch.equal(forest.weight.grad.ne(0).any(1), forest.feature_mask)


def test_leaf_reach_equals_the_definition():
    forest, x, _ = make()
    assert_close(forest.leaf_reach(x.view(8, 5, 5)).flatten(0, 1), reach_by_definition(forest, x)[..., 7:])


def test_balance_penalty_equals_the_definition():
    forest, x, _ = make()
    mass = reach_by_definition(forest, x).sum(0)
    expected = 0
    for node in range(7):
        share = mass[:, 2 * node + 1] / mass[:, node]
        expected = expected - 2.0 ** -int(math.log2(node + 1)) * (share.log() + (1 - share).log()).mean() / 2
    assert_same_with_gradients(forest.balance_penalty(x, smoothing=1e-30), expected, [forest.weight, forest.bias])


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_balance_penalty_is_finite_where_a_side_is_empty(gate, dtype):
    forest = NeuralForest(5, 3, trees=2, depth=6, gate=gate, dtype=dtype)
    penalty = forest.balance_penalty(100 * torch.randn(3, 5, dtype=dtype))
    penalty.backward()
    assert 6 * math.log(2) < penalty < math.inf
    assert forest.bias.grad.isfinite().all()


def test_em_update_equals_the_definition_across_blocks(monkeypatch):
    monkeypatch.setattr(probability, "BLOCK_ELEMENTS", 7 * 4 * 3)
    forest, x, y = make("probability")
    joint = reach_by_definition(forest, x)[..., 7:] * forest.leaves.softmax(-1)[..., y].permute(2, 0, 1)
    counts = torch.einsum("btl,bc->tlc", joint / joint.sum(-1, keepdim=True), F.one_hot(y).double())
    forest.update_leaves(x, y)
    assert_close(forest.leaves.softmax(-1), counts / counts.sum(-1, keepdim=True))
    assert all(parameter.grad is None for parameter in forest.parameters())


@pytest.mark.parametrize("gate", GATES)
def test_em_never_lowers_the_likelihood_even_with_empty_leaves_and_classes(gate):
    forest = NeuralForest(5, 4, trees=3, depth=7, leaves="probability", gate=gate)
    likelihoods = []
    with torch.inference_mode():
        x, y = 20 * torch.randn(30, 5), torch.randint(3, (30,))
        for _ in range(5):
            likelihoods.append(forest(x, per_tree=True)[torch.arange(30), :, y].mean().item())
            forest.update_leaves(x, y)
    assert all(after >= before - 1e-6 for before, after in itertools.pairwise(likelihoods))
    assert likelihoods[-1] > likelihoods[0] + 0.5
    assert forest.leaves.isfinite().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x.index_fill(0, torch.tensor(3), math.nan), y), "finite"),
        (lambda x, y: (x[:0], y[:0]), "at least one row"),
        (lambda x, y: (x, y[1:]), "target must have shape"),
        (lambda x, y: (x, y.float()), "target must hold integers"),
        (lambda x, y: (x, y - 1), "from 0 to 2"),
        (lambda x, y: (x, y + 1), "from 0 to 2"),
    ],
)
def test_em_refuses_bad_data_and_keeps_the_leaves(change, message):
    forest, x, y = make("probability")
    before = forest.leaves.clone()
    with pytest.raises((TypeError, ValueError), match=message):
        forest.update_leaves(*change(x, y))
    assert torch.equal(forest.leaves, before)


def test_methods_refuse_forests_that_they_do_not_fit():
    forest, x, y = make()
    with pytest.raises(ValueError, match="needs leaves='probability'"):
        forest.update_leaves(x, y)
    with pytest.raises(ValueError, match="has none"):
        NeuralForest(5, 3, bias=False).initialize_from(x)


@pytest.mark.parametrize("derive", [torch.nn.utils.parametrizations.weight_norm, prune.identity])
def test_a_derived_weights_splits_still_pass_through_rows(derive):
    forest, x = NeuralForest(5, 2, trees=3, depth=2), 100 * torch.randn(20, 5) + 300
    derive(forest, "weight")
    forest.initialize_from(x)
    forest(x)  # pruning derives the weight anew
    logits = forest.weight @ x.T + forest.bias[..., None]
    assert logits.abs().amin(-1).max() < 1e-3
