"""NeuralDecisionTree against a recursion that takes one row at a time."""

from collections import defaultdict

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from neuroforest.models import NeuralDecisionTree
from neuroforest.models.ndt_nodes import NodeModules
from tests.targets import target_names


def run_node(level, node, row):
    if isinstance(level, NodeModules):
        return level.nodes[node](row[None])[0]
    for number, layer in enumerate(level.layers):
        row = layer.weight[node] @ (level.activation(row) if number else row) + layer.bias[node]
    return row


def visit(model, row, label, arrivals, level=0, node=0):
    if level == model.depth:
        return run_node(model.targets, node, row)
    condition = run_node(model.conditions[level], node, row).reshape(())
    side = 0 if condition > 0 else 1
    if model.preset == "paper":
        surrogate = 1 - torch.exp(-1000 * condition.abs())
        indicator = 1 + (surrogate - surrogate.detach())
        row, membership = row * indicator, indicator * torch.eye(2).double()[side]
    else:
        membership = torch.stack([condition.sigmoid(), 1 - condition.sigmoid()])
    arrivals[level, node].append(membership[:, None] * torch.eye(model.out_features)[label])
    return visit(model, row, label, arrivals, level + 1, 2 * node + side)


def row_by_row(model, x, labels):
    arrivals = defaultdict(list)
    logits = torch.stack([visit(model, row, label, arrivals) for row, label in zip(model.features(x), labels)])
    loss = F.cross_entropy(logits, labels)
    for rows in arrivals.values():
        counts = sum(rows)
        sides = counts.sum(1)
        gain = (counts * ((counts + 1e-3) / (counts + 1e-3).sum(1, keepdim=True)).log()).sum()
        entropy = -(sides * ((sides + 1e-3) / (sides + 1e-3).sum()).log()).sum()
        loss = loss - (gain + model.balance * entropy) / len(rows)
    return logits, loss


def small_cnn(outputs):
    return nn.Sequential(nn.Conv1d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(6, outputs))


MODELS = {
    "default": ((6,), lambda: NeuralDecisionTree(6, 3, depth=3, condition=(5,), target=(7, 4))),
    "paper": ((6,), lambda: NeuralDecisionTree(6, 3, condition=(5,), target=(), preset="paper")),
    "features": ((9,), lambda: NeuralDecisionTree(6, 3, condition=(), target=(4,), features=nn.Linear(9, 6))),
    "modules": ((2, 3), lambda: NeuralDecisionTree(6, 3, condition=small_cnn(1), target=lambda: small_cnn(3))),
}


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients_equal_the_recursion(target, name):
    shape, build = MODELS[name]
    model = build().double()
    if name == "paper":  # the surrogate has a slope only within a few thousandths of zero
        with torch.no_grad():
            for level in model.conditions:
                level.layers[-1].weight *= 0.01
                level.layers[-1].bias *= 0.001
    x, labels = (3 * torch.randn(24, *shape)).double().requires_grad_(), torch.randint(3, (24,))
    logits, loss = row_by_row(model, x, labels)
    expected = torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)

    model, x, labels = model.to(target.device), x.to(target.device), labels.to(target.device)
    found = model.loss(x, labels)
    assert len(model.route(x).unique()) > 1
    assert_close((model(x), found), (logits, loss), check_device=False)
    grads = torch.autograd.grad(found, [x, *model.parameters()], materialize_grads=True)
    assert_close(grads, expected, check_device=False)


def leaf_label_information(leaves, labels):
    joint = torch.zeros(4, 8).index_put_((leaves, labels), torch.tensor(1 / len(labels)), accumulate=True)
    return torch.xlogy(joint, joint / (joint.sum(0) * joint.sum(1, keepdim=True)).clamp(min=1e-12)).sum()


@pytest.mark.parametrize(("seed", "gain_weight"), [(0, 1), (1, 1), (2, 1), (0, 0)])
def test_routing_neither_collapses_nor_stays_random(seed, gain_weight):
    """Two leaves can hold ln 2 = 0.69 nats, and four 1.39. Without the gain, routing must miss the bar."""
    torch.manual_seed(seed)
    labels = torch.randint(8, (1500,))
    x = torch.randn(1500, 32) + F.pad(5 * torch.eye(8), (0, 24))[labels]
    model = NeuralDecisionTree(32, 8, condition=(16,), target=(16,), gain_weight=gain_weight)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(120):
        optimizer.zero_grad()
        model.loss(x[:1000], labels[:1000]).backward()
        optimizer.step()
    leaves = model.eval().route(x[1000:])
    information = leaf_label_information(leaves, labels[1000:])
    if gain_weight:
        assert information > 1 and leaves.bincount(minlength=4).min() > 0.08 * len(leaves)
    else:
        assert information < 0.5


def tree_of_signs():
    """The root sends x[0] > 0 left, and both of its children x[1] > 0."""
    model = NeuralDecisionTree(2, 3, condition=(), target=())
    with torch.no_grad():
        for level, direction in zip(model.conditions, torch.eye(2)):
            level.layers[0].weight[:] = direction
            level.layers[0].bias.zero_()
    return model, torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])


@pytest.mark.parametrize(
    ("trained", "leaves"), [([], [0, 1, 2, 3]), ([0, 1], [0, 1, 0, 1]), ([1, 2], [1, 1, 2, 2]), ([3], [3, 3, 3, 3])]
)
def test_rows_avoid_subtrees_that_training_never_reached(trained, leaves):
    model, x = tree_of_signs()
    model(x[trained])
    assert model.route(x).tolist() == [0, 1, 2, 3]
    assert model.eval().route(x).tolist() == leaves
    assert_close(model(x), torch.stack([run_node(model.targets, leaf, row) for leaf, row in zip(leaves, x)]))


def test_depth_zero_is_a_single_network():
    model, x, labels = NeuralDecisionTree(4, 3, depth=0), torch.randn(5, 4), torch.randint(3, (5,))
    logits = torch.stack([run_node(model.targets, 0, row) for row in x])
    assert_close(model.loss(x, labels), F.cross_entropy(logits, labels))


def test_record_visits_forgets_earlier_ones():
    model, x = tree_of_signs()
    model(x[:2])
    model.eval().record_visits([x[1:2], x[3:]])
    assert model.visited.tolist() == [False, True, False, True]


def test_a_row_pays_only_for_its_own_path():
    rows_seen = []

    def network(outputs):
        layer = nn.Linear(4, outputs)
        layer.register_forward_hook(lambda module, inputs, out: rows_seen.append(len(out)))
        return layer

    NeuralDecisionTree(4, 2, depth=5, condition=lambda: network(1), target=lambda: network(2))(torch.randn(10, 4))
    assert sum(rows_seen) == 10 * (5 + 1) and min(rows_seen) > 0


def test_batch_norm_in_a_node_survives_a_single_row():
    model = NeuralDecisionTree(4, 2, target=nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)))
    assert model.loss(torch.randn(1, 4), torch.tensor([1])).isfinite()
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_step_reads_no_value_on_the_host(preset):
    """Meta tensors have no values, so a wait for the device would raise."""
    model = NeuralDecisionTree(6, 3, depth=3, preset=preset, dropout=0.1, device="meta")
    x, labels = torch.empty(16, 6, device="meta"), torch.empty(16, dtype=torch.int64, device="meta")
    model.loss(x, labels, torch.empty(16, device="meta")).backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in model.parameters())


@pytest.mark.parametrize("target", target_names("cuda", "triton"), indirect=True)
def test_a_step_captures_as_a_cuda_graph(target):
    model = NeuralDecisionTree(20, 4, depth=3, condition=(9,), target=(9,), device="cuda")
    x, labels = torch.randn(300, 20, device="cuda"), torch.randint(4, (300,), device="cuda")

    def step():
        return torch.autograd.grad(model.loss(x, labels), list(model.parameters()))

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        replayed = step()
    x.normal_()
    graph.replay()
    assert_close(replayed, step())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NeuralDecisionTree(4, 2, depth=40), "depth must be from 0 to 16"),
        (lambda: NeuralDecisionTree(4, 2, preset="best"), "preset must be one of"),
        (lambda: NeuralDecisionTree(4, 2, target=(0,)), "size of at least 1"),
        (lambda: NeuralDecisionTree(4, 2)(torch.zeros(3, 5)), r"\[\.\.\., 4\]"),
        (lambda: NeuralDecisionTree(4, 2)(torch.zeros(3, 4), torch.zeros(2).long()), "labels must have shape"),
        (lambda: NeuralDecisionTree(4, 2, condition=nn.Linear(4, 2))(torch.zeros(3, 4)), r"\[rows, 1\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
