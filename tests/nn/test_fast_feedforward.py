"""FastFeedForward, beside its definition."""

import copy
import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from neuroforest.nn import FastFeedForward, leaf_networks


@pytest.fixture(autouse=True)
def sort_even_few_rows(monkeypatch):
    monkeypatch.setattr(leaf_networks, "MOST_COPIED", 200)


def defined(layer, x):
    def subtree(node):
        if (leaf := node - len(layer.weight)) >= 0:
            hidden = layer.activation(x @ layer.hidden_weight[leaf] + layer.hidden_bias[leaf])
            return hidden @ layer.output_weight[leaf] + layer.output_bias[leaf]
        logit = (x @ layer.weight[node] + layer.bias[node])[..., None]
        left = logit.sigmoid() if layer.training else (logit > 0).to(x.dtype)
        return left * subtree(2 * node + 1) + (1 - left) * subtree(2 * node + 2)

    return subtree(0)


def results(function, layer, x):
    out = function(x)
    return out, *torch.autograd.grad(out.square().sum(), [x, *layer.parameters()], materialize_grads=True)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("batch", [(), (0,), (2,), (2, 0, 3), (5, 9)])
def test_it_mixes_in_training_and_takes_one_leaf_in_eval(training, batch):
    layer = FastFeedForward(5, 4, 3, depth=3, activation=torch.nn.GELU()).train(training)
    x = torch.randn(*batch, 5, requires_grad=True)
    assert_close(results(layer, layer, x), results(lambda x: defined(layer, x), layer, x))


@pytest.mark.parametrize("training", [True, False])
def test_an_activations_channels_are_the_hidden_units(training):
    layer, x = FastFeedForward(5, 4, 3, depth=2, activation=torch.nn.PReLU(4)).train(training), torch.randn(9, 5)
    torch.nn.init.normal_(layer.activation.weight)
    assert_close(layer(x), defined(layer, x))


def test_a_row_reads_no_other_leaf():
    layer, x = FastFeedForward(5, 4, 3, depth=6).eval(), torch.randn(20, 5)
    expected, unused = layer(x), ~torch.isin(torch.arange(64), layer.leaf_index(x))
    layer.hidden_weight.data[unused] = layer.output_weight.data[unused] = math.nan
    assert torch.equal(layer(x), expected)


def test_the_hardening_penalty_is_the_gates_entropy():
    layer, x = FastFeedForward(5, 4, 3, depth=2), torch.randn(9, 5)
    gates = torch.distributions.Bernoulli(logits=F.linear(x, layer.weight, layer.bias))
    assert_close(layer.hardening_penalty(x), gates.entropy().mean())
    assert layer.hardening_penalty(1e30 * x) == 0


def test_the_penalty_lets_one_leaf_do_nearly_as_well_as_all():
    pixels, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    x, y = torch.tensor(pixels).float() / 8 - 0.6, torch.tensor(labels)

    def accuracies(strength):
        layer = FastFeedForward(64, 8, 10, depth=3)
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.02)
        for _ in range(100):
            optimizer.zero_grad()
            (F.cross_entropy(layer(x[:600]), y[:600]) + strength * layer.hardening_penalty(x[:600])).backward()
            optimizer.step()
        return [(layer.train(mode)(x[600:]).argmax(-1) == y[600:]).float().mean() for mode in (True, False)]

    (mixed, routed), (hardened_mixed, hardened_routed) = accuracies(0), accuracies(1)
    assert min(mixed, hardened_mixed) > 0.85 and hardened_routed > routed + 0.05


@pytest.mark.parametrize("training", [True, False])
def test_it_copies_compiles_and_exports(training):
    layer, x = FastFeedForward(5, 4, 3, depth=2).train(training), torch.randn(30, 5, requires_grad=True)
    rebuilt = eval(repr(layer)).train(training)
    rebuilt.load_state_dict(layer.state_dict())
    exported = torch.export.export(layer, (x.detach(),), dynamic_shapes=[{0: torch.export.Dim("rows")}]).module()
    for other in (rebuilt, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), exported):
        assert_close(other(x[:7]), layer(x[:7]))
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_close(results(compiled, layer, x), results(layer, layer, x))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("rows", [2, 30])
def test_autocast_and_the_meta_device(training, rows):
    layer, x = FastFeedForward(5, 4, 3, depth=1).train(training), torch.randn(rows, 5)
    x = x + layer.weight.detach() * (x @ layer.weight.detach().T + layer.bias.detach()).sign()  # away from the split
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x)
    out.sum().backward()
    assert out.dtype == torch.bfloat16 and layer.hidden_weight.grad.dtype == torch.float32
    assert_close(out.float(), layer(x), rtol=0, atol=3e-2)
    assert layer.to("meta")(x.to("meta")).shape == (rows, 3)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="depth must be from 1 to 16"):
        FastFeedForward(5, 4, 3, depth=40)
    with pytest.raises(ValueError, match="leaf_width must be at least 1"):
        FastFeedForward(5, 0, 3)
    with pytest.raises(TypeError, match="activation must be"):
        FastFeedForward(5, 4, 3, activation=torch.nn.GELU)
    with pytest.raises(ValueError, match="x must have shape"):
        FastFeedForward(5, 4, 3)(torch.zeros(5, 4))
    with pytest.raises(TypeError, match="must have the dtype of x"):
        FastFeedForward(5, 4, 3)(torch.zeros(5).double())
