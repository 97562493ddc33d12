"""The temperature divides the logits, is saved with a layer, and can change under compiled code."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from neuroforest.nn import BoostedForest, NeuralForest, ObliviousForest


@pytest.fixture(params=[NeuralForest, ObliviousForest])
def layer(request):
    return partial(request.param, 5, 2, trees=4, depth=3)


@torch.no_grad()
def sharpened(forest, temperature):
    """The same function, with the temperature folded into the parameters."""
    other = copy.deepcopy(forest)
    other.temperature = None
    if isinstance(other, NeuralForest):
        other.weight.div_(temperature)
        other.bias.div_(temperature)
    else:
        other.log_temperature.add_(torch.tensor(temperature).log())
    return other


@pytest.mark.parametrize("gate", ["sigmoid", "sparsemoid", "hard"])
def test_it_divides_the_logits_and_so_changes_a_hard_gates_gradient(layer, gate):
    forest, x = layer(gate=gate, temperature=0.25), torch.randn(30, 5, requires_grad=True)
    forest.initialize_from(torch.randn(30, 5))
    found, expected = forest(x), sharpened(forest, 0.25)(x)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_reach_penalty_and_em_follow_it():
    forest = NeuralForest(5, 2, trees=4, depth=3, leaves="probability", temperature=2)
    x, y = torch.randn(30, 5), torch.randint(2, (30,))
    forest.initialize_from(x)
    other = sharpened(forest, 2)
    for each in (forest, other):
        each.update_leaves(x, y)
    assert_close(forest.leaves, other.leaves)
    assert_close(forest.leaf_reach(x), other.leaf_reach(x))
    assert_close(forest.balance_penalty(x), other.balance_penalty(x))


def test_boost_heads_follow_their_own():
    model, x = BoostedForest(5, 3, trees=2, depth=2, heads=2), torch.randn(7, 5)
    torch.nn.init.normal_(model.heads[1].leaves)
    model.heads[1].temperature = 0.3
    assert_close(model.stages(x).diff(dim=1)[:, 1], model.heads[1](x))


def test_annealing_writes_in_place_and_never_recompiles(layer):
    torch.compiler.reset()
    forest, x = layer(temperature=1), torch.randn(7, 5)
    compiled, address = torch.compile(forest, backend="aot_eager", fullgraph=True), forest.temperature.data_ptr()
    compiled(x)
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled.temperature = 0.5
        assert_close(compiled(x), sharpened(forest, 0.5)(x))
        forest.temperature *= 0.5
        assert_close(compiled(x), sharpened(forest, 0.25)(x))
    assert forest.temperature.data_ptr() == address  # which a CUDA graph holds


@pytest.mark.parametrize("assign", [False, True])
def test_states_load_with_it_and_without(layer, assign):
    x = torch.randn(7, 5)
    for saved, loaded in [(layer(temperature=0.5), layer()), (layer(), layer(temperature=0.5))]:
        state = saved.state_dict()
        loaded.load_state_dict(state, assign=assign)
        assert state.keys() == saved.state_dict().keys()
        assert torch.equal(loaded(x), saved(x))


def test_a_pickle_from_before_there_was_one(layer):
    forest, x = layer(), torch.randn(7, 5)
    expected = forest(x)
    del forest.temperature
    vars(forest).pop("selection", None)
    loaded = pickle.loads(pickle.dumps(forest))
    assert torch.equal(loaded(x), expected)
    loaded.temperature = 2
    assert loaded.state_dict()["temperature"] == 2


def test_reset_parameters_returns_to_the_first(layer):
    forest = layer(temperature=0.5, device="meta").to_empty(device="cpu")
    forest.reset_parameters()
    assert forest.temperature == 0.5
    assert eval(repr(forest)).temperature == 0.5


@pytest.mark.parametrize("kind", [torch.Tensor.clone, torch.nn.Parameter])
def test_the_first_can_be_a_tensor_or_be_learned(layer, kind):
    forest, x = layer(temperature=kind(torch.tensor(0.5))), torch.randn(7, 5)
    assert_close(forest(x), sharpened(forest, 0.5)(x))
    forest(x).sum().backward()
    assert (forest.temperature.grad is not None) == (kind is torch.nn.Parameter)
    with pytest.raises(ValueError, match="temperature must"):
        layer(temperature=kind(torch.tensor(-0.5)))


def test_a_change_between_forward_and_backward_leaves_the_gradient_alone(layer):
    forest, x = layer(temperature=0.5), torch.randn(7, 5, requires_grad=True)
    expected, out = torch.autograd.grad(forest(x).sum(), x), forest(x)
    forest.temperature = 2
    assert_close(torch.autograd.grad(out.sum(), x), expected)


@pytest.mark.parametrize(
    "value", [0, -1.0, 1e-60, 1e60, torch.tensor(2), float("inf"), float("nan"), "1", True, torch.ones(3)]
)
def test_bad_values_are_refused(layer, value):
    with pytest.raises((TypeError, ValueError), match="temperature must"):
        layer(temperature=value)
    with pytest.raises((TypeError, ValueError), match="temperature must"):
        layer(temperature=1).temperature = value
