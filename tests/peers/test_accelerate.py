"""What accelerate changes, what it leaves alone, and what it refuses."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from neuroforest import accelerate
from neuroforest.peers.base import Accelerated
from tests.peers import layers
from tests.peers.layers import FEATURES, LAYERS, accelerated, assert_same


@pytest.fixture(params=LAYERS)
def name(request):
    return request.param


@pytest.fixture
def layer(name):
    return LAYERS[name][0]()


@pytest.fixture
def x():
    return torch.randn(12, FEATURES)


def test_it_works_in_place_says_what_it_changed_and_can_be_called_again(capsys):
    model = nn.ModuleList([layers.fff(), nn.Linear(2, 2), nn.Sequential(layers.fff())])
    assert accelerate(model) is model
    classes = [type(module) for module in model.modules()]
    accelerate(model)
    assert [type(module) for module in model.modules()] == classes
    accelerate(model.append(layers.base_tree()))
    assert capsys.readouterr().out.splitlines() == [
        "neuroforest accelerated 2 FFF of fastfeedforward",
        "neuroforest accelerated nothing new (done before: 2 FFF of fastfeedforward)",
        "neuroforest accelerated 1 BaseTree of torchensemble (done before: 2 FFF of fastfeedforward)",
    ]


def test_it_raises_if_it_finds_nothing():
    with pytest.raises(ValueError, match=r"found no layer .* in Linear. It knows ODST"):
        accelerate(nn.Linear(2, 2))
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        accelerate("model.pt")


def test_another_layer_of_the_same_name_is_passed_over():
    gate_tree = layers.imported("pytorch_tabular.models.common.layers").NeuralDecisionTree(2, FEATURES)
    model = accelerate(nn.ModuleList([gate_tree, layers.fff()]))
    assert [isinstance(module, Accelerated) for module in model] == [False, True]


def test_nothing_else_is_disturbed(layer):
    calls = []
    layer.train()  # all FFFs share one default activation, which another test may have left in eval()
    layer.register_forward_hook(lambda *arguments: calls.append(arguments))
    peer_class, text, attributes = type(layer), repr(layer), dict(vars(layer))
    parameters, values = list(layer.parameters()), copy.deepcopy(layer.state_dict())
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        accelerate(layer)
    assert isinstance(layer, peer_class) and isinstance(layer, Accelerated)
    assert (repr(layer), vars(layer), calls) == (text, attributes, [])
    assert all(now is before and now.grad is None for now, before in zip(layer.parameters(), parameters, strict=True))
    assert all(module.training for module in layer.modules())
    assert_close(layer.state_dict(), values, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)


def test_a_checkpoint_loads_both_ways(name, x):
    make, options = LAYERS[name]
    for source, loader in [(accelerated(make()), make()), (make(), accelerated(make()))]:
        loader(x)
        loader.load_state_dict(source.state_dict())
        assert_same(loader, source, x, **options)


def test_copies_stay_accelerated_and_have_parameters_of_their_own(layer, x):
    file = io.BytesIO()
    torch.save(accelerate(layer), file)
    expected = layer(x)
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    others = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), saved]
    nn.init.zeros_(next(parameter for parameter in layer.parameters() if parameter.requires_grad))
    for other in others:
        assert type(other) is type(layer) and torch.equal(other(x), expected)


def test_a_pickle_opens_in_a_new_process(tmp_path, x):
    model = accelerate(nn.ModuleList([layers.fff(), layers.base_tree()]))
    torch.save((model, x, [layer(x) for layer in model]), tmp_path / "saved")
    code = """
import sys, torch
model, x, expected = torch.load(sys.argv[1], weights_only=False)
assert all(type(layer).__module__.startswith("neuroforest") for layer in model)
torch.testing.assert_close([layer(x) for layer in model], expected)
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "saved"], check=True)


def test_it_compiles_as_one_graph(name, layer, x):
    torch.compiler.reset()
    compiled = torch.compile(accelerated(layer), backend="aot_eager", fullgraph=True)
    assert_same(compiled, layer, x, **LAYERS[name][1])
    assert_same(compiled.eval(), layer.eval(), x)


def assert_refused(layer, reason):
    model = nn.Sequential(layers.base_tree() if hasattr(layer, "w1s") else layers.fff(), layer)
    with pytest.raises(ValueError, match=f"refuses 1 .* changed nothing: .*{reason}"):
        accelerate(model)
    assert not any(isinstance(module, Accelerated) for module in model.modules())


def test_a_subclass_is_taken_unless_it_replaces_what_we_replace(name, layer, x):
    peer_class, method = type(layer), "eval_forward" if name == "fff" else "forward"
    layer.__class__ = type("Harmless", (peer_class,), {"describe": lambda self: "mine"})
    assert_same(accelerated(layer), layer, x)
    # It agrees with us now, and would not once the scale changes.
    scaled = {"scale": 1, method: lambda self, x: self.scale * getattr(peer_class, method)(self, x)}
    layer.__class__ = type("Scaled", (peer_class,), scaled)
    assert_refused(layer, f"{method} of its own")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda out: out * 1.001, "differs from ours in output 0$"),
        (lambda out: 2 * out - out.detach(), "output 0's gradient"),
        (lambda out: out + 0 * torch.rand(()), "random numbers"),
        (lambda out: out.missing, "raised AttributeError"),
    ],
)
def test_another_version_is_refused(layer, change, reason, monkeypatch):
    forward = "training_forward" if hasattr(layer, "training_forward") else "forward"
    original = getattr(type(layer), forward)

    def other_version(*arguments, **options):
        out = original(*arguments, **options)
        return (change(out[0]), out[1]) if isinstance(out, tuple) else change(out)

    monkeypatch.setattr(type(layer), forward, other_version)
    assert_refused(layer, reason)


def test_a_deep_fff_is_rehearsed_on_few_leaves(x):
    leaves = []
    theirs = layers.fff(depth=7, usage_mode="soft", activation=lambda h: leaves.append(h.shape[1]) or h.relu())
    ours = accelerated(theirs)
    assert max(leaves) == 8
    assert_same(ours, theirs, x)


def test_layers_that_we_cannot_serve_are_refused():
    assert_refused(layers.fff(depth=0), "its depth is 0")
    assert_refused(parametrizations.weight_norm(layers.fff(), "w1s"), "parametrized")
    tree = layers.base_tree()
    tree.inner_nodes[1] = nn.Hardsigmoid()
    assert_refused(tree, "was replaced")


@pytest.mark.parametrize("make", [layers.base_tree, layers.deeptab_tree])
def test_a_tree_that_is_pruned_later_runs_its_own_forward(make, x):
    theirs = make()
    ours = accelerated(theirs)
    for tree in (ours, theirs):
        prune.l1_unstructured(tree.leaf_nodes, "weight", 0.5)
        tree.leaf_nodes.weight_orig.data.mul_(2)
    assert_same(ours, theirs, x)


def test_a_layer_can_be_parametrized_afterwards(x):
    theirs = layers.fff()
    ours = accelerated(theirs)
    assert_same(*(parametrizations.weight_norm(layer, "w1s") for layer in (ours, theirs)), x)


def test_a_copy_of_the_class_in_another_package_is_known(x):
    layer = layers.fff()
    methods = {name: value for name, value in vars(type(layer)).items() if callable(value)}
    layer.__class__ = type("FFF", (nn.Module,), methods | {"__module__": "my_project.layers"})
    assert_same(accelerated(layer), layer, x)
