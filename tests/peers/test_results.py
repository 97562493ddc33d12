"""An accelerated layer gives the real peer's outputs, penalties and gradients."""

import copy

import numpy as np
import pytest
import torch

from neuroforest.ops import products
from tests.peers import layers
from tests.peers.layers import FEATURES, LAYERS, accelerated, assert_same, assert_unchanged_by_accelerate


def rows(*batch):
    return torch.randn(*batch, FEATURES)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [1, 33])
def test_in_training_and_in_eval(name, dtype, count):
    make, options = LAYERS[name]
    theirs, x = make().to(dtype), rows(count).to(dtype)
    ours = accelerated(theirs)
    assert_same(ours, theirs, x, **options)
    assert_same(ours, theirs, x)
    assert_same(ours.eval(), theirs.eval(), x)
    with torch.no_grad():
        assert_same(ours, theirs, x)


@pytest.mark.parametrize("name", LAYERS)
def test_adam_takes_the_same_steps(name):
    make, options = LAYERS[name]
    theirs, batches = make().double(), rows(5, 40).double()
    ours = accelerated(theirs)
    for layer in (ours, theirs):
        torch.manual_seed(2)
        optimizer = torch.optim.Adam(layer.parameters(), lr=0.01)
        for x in batches:
            optimizer.zero_grad()
            returned = layer(x, **options)
            sum(out.square().mean() for out in (returned if options else [returned])).backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_under_autocast_the_dtypes_stay(name):
    make, options = LAYERS[name]
    theirs = make()
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = (layer(rows(9), **options) for layer in (accelerated(theirs), theirs))
    assert [out.dtype for out in found] == [out.dtype for out in expected]


@pytest.mark.parametrize("selector", ["entmax15", "sparsemax"])
@pytest.mark.parametrize("gate", ["entmoid15", "sparsemoid"])
def test_odst_with_each_selector_and_gate(selector, gate):
    functions = layers.tabular_functions()
    theirs = layers.odst(choice_function=getattr(functions, selector), bin_function=getattr(functions, gate))
    ours = accelerated(theirs)
    assert_same(ours, theirs, rows(200))
    with torch.profiler.profile() as profile:
        ours(rows(3))
    assert not {"aten::sort", "aten::stack"} & {event.name for event in profile.events()}  # both were recognised


def straight_through(z):
    return (z > 0) + (z.sigmoid() - z.sigmoid().detach())


@pytest.mark.parametrize("gate", [torch.sigmoid, lambda z: (z + 1).sigmoid(), straight_through])
def test_odst_with_functions_of_the_users_own(gate):
    assert_unchanged_by_accelerate(layers.odst(choice_function=torch.softmax, bin_function=gate), rows(50))


@pytest.mark.parametrize("gate", [lambda z: 0.5 + z / 50, torch.tanh])
@pytest.mark.parametrize("depth", [1, 5])
def test_odst_with_a_gate_that_is_no_probability(gate, depth):
    assert_unchanged_by_accelerate(layers.odst(depth=depth, bin_function=gate), 100 * rows(50))


@pytest.mark.parametrize("make", [layers.odst, layers.fff])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
def test_a_trace_takes_another_number_of_rows(make, training, monkeypatch):
    monkeypatch.setattr(products, "FEWEST_PRODUCTS", 1)
    theirs, x = make().train(training), rows(30)
    traced = torch.jit.trace(accelerated(theirs), rows(20))
    torch.testing.assert_close(traced(x), theirs(x))


@pytest.mark.parametrize(("flatten", "depth", "batch"), [(False, 1, (4,)), (False, 4, (4,)), (True, 6, (2, 3))])
def test_odst_shapes(flatten, depth, batch):
    assert_unchanged_by_accelerate(layers.odst(depth=depth, flatten_output=flatten), rows(*batch))


def test_odst_initialises_itself_on_its_first_batch():
    theirs, x = layers.fresh_odst(), rows(1000)
    ours = accelerated(theirs)
    assert ours.feature_thresholds.isnan().all()
    for layer in (ours, theirs):
        np.random.seed(0)
        layer(x)
    assert_same(ours, theirs, rows(20))


def test_odst_takes_either_peers_name_for_its_argument():
    tabular, deeptab, x = accelerated(layers.odst()), accelerated(layers.deeptab_odst()), rows(3)
    assert torch.equal(tabular(input=x), tabular(x)) and torch.equal(deeptab(x=x), deeptab(x))
    with pytest.raises(ValueError, match="at least 2 dimensions"):
        deeptab(x[0])


@pytest.mark.parametrize(("depth", "features", "count"), [(1, 3, 5), (7, 14, 100), (11, 55, 64), (12, 109, 37)])
def test_deeptabs_penalty_keeps_the_effects_of_its_rounding(depth, features, count):
    assert_unchanged_by_accelerate(
        layers.deeptab_tree(depth, features), torch.randn(count, features), return_penalty=True
    )


def test_deeptabs_rounding_is_what_drives_its_penalty():
    """If this fails, DeepTab has changed, and deeptab_penalty.py can be made simpler."""
    tree, x = layers.deeptab_tree(9), rows(128)
    single, double = (layers.results(copy.deepcopy(tree).to(x.dtype), x, return_penalty=True) for x in (x, x.double()))
    assert single[-5].abs().max() > 1e4 * double[-5].abs().max()


@pytest.mark.parametrize("changes", [{"temperature": 0.0}, {"temperature": 3}, {"node_sampling": 1.0}])
def test_deeptabs_options_are_read_on_each_call(changes):
    theirs = layers.deeptab_tree()
    ours = accelerated(theirs)
    for layer in (ours, theirs):
        vars(layer).update(changes)
    assert_same(ours, theirs, rows(40), return_penalty=True)
    assert_same(ours, theirs, rows(40))


def test_deeptabs_whole_forest():
    configs, ndtf = layers.imported("deeptab.configs"), layers.imported("deeptab.architectures.ndtf")
    np.random.seed(0)
    theirs = ndtf.NDTF(({"a": {"dimension": FEATURES}}, {}, {}), 3, configs.NDTFConfig(max_depth=8, n_ensembles=3))
    ours, x = accelerated(theirs), rows(64)
    for model in (ours, theirs):
        torch.manual_seed(1)
        out, penalty = model.penalty_forward([x], [], [])
        (out.square().mean() + penalty).backward()
    for found, expected in zip(ours.parameters(), theirs.parameters()):
        torch.testing.assert_close(found.grad, expected.grad, rtol=0, atol=1e-5 * expected.grad.abs().max().item())


@pytest.mark.parametrize("depth", [1, 6])
def test_torchensembles_tree_flattens_images(depth):
    assert_unchanged_by_accelerate(layers.base_tree(depth), rows(20, 1), is_training_data=True)


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.3, "region_leak": 0.2, "usage_mode": "soft"},
        {"train_hardened": True, "region_leak": 0.2, "usage_mode": "hard"},
        {"usage_mode": "hard", "activation": torch.nn.PReLU()},
        {"depth": 1, "usage_mode": "soft"},
        {"width": 300},  # enough for the routing kernels
    ],
    ids=lambda options: "-".join(options),
)
def test_fffs_options(options):
    theirs, x = layers.fff(**options), rows(4, 10)
    ours = accelerated(theirs)
    assert_same(ours, theirs, x, return_entropies=True)
    assert_same(ours, theirs, x, use_hard_decisions=True)
    assert_same(ours.eval(), theirs.eval(), x)


def test_fff_breaks_ties_as_the_peer_does():
    layer = layers.fff()
    layer.node_biases.data.zero_()
    assert_unchanged_by_accelerate(layer, torch.zeros(2, FEATURES), use_hard_decisions=True)
    assert_unchanged_by_accelerate(layer.eval(), torch.zeros(2, FEATURES))


def test_a_frozen_odst_sees_every_change_of_its_parameters():
    theirs, x = layers.odst().eval(), rows(1)
    ours = accelerated(theirs)
    with torch.no_grad():
        for name in ("feature_selection_logits", "feature_thresholds", "log_temperatures", "response"):
            assert_same(ours, theirs, x)
            for layer in (ours, theirs):
                getattr(layer, name).data[0] += 0.5
        assert_same(ours, theirs, x)
