"""The reference against the formulas, leaf by leaf in plain Python."""

import math

import pytest
import torch

from neuroforest import ops, use_backend
from neuroforest.backends.gates import GATES


def sigmoid(z):
    return 1 / (1 + math.exp(-z))


def smoothstep(z):
    u = min(max(z + 0.5, 0), 1)
    return 3 * u**2 - 2 * u**3


def entmoid15(z):
    c = min(max(z, -2), 2)
    return 0.5 + c * math.sqrt(8 - c**2) / 8


def numerical_slope(gate):
    return lambda z: (gate(z + 1e-7) - gate(z - 1e-7)) / 2e-7


DEFINITIONS = {
    "sigmoid": (sigmoid, numerical_slope(sigmoid)),
    "smoothstep": (smoothstep, numerical_slope(smoothstep)),
    "entmoid15": (entmoid15, numerical_slope(entmoid15)),
    "hard": (lambda z: float(z > 0), numerical_slope(sigmoid)),
    "hard_softsign": (lambda z: float(z > 0), lambda z: 1 / (2 * (1 + abs(z)) ** 2)),
    "sparsemoid": (lambda z: min(max(z / 2 + 0.5, 0), 1), lambda z: 0.5 * (abs(z) <= 1)),
}


@pytest.fixture(autouse=True)
def reference():
    with use_backend("reference"):
        yield


@pytest.mark.parametrize("name", GATES)
def test_gates_and_their_slopes(name):
    gate, slope = DEFINITIONS[name]
    points = [-3, -2, -1.2, -1, -0.5, -0.1, 0, 0.3, 0.5, 1, 1.9, 2, 7]
    logits = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    left, right = ops.leaf_reach(logits.view(-1, 1, 1), gate=name)[:, 0].T
    assert left.tolist() == pytest.approx([gate(z) for z in points], abs=1e-15)
    assert right.tolist() == pytest.approx([1 - gate(z) for z in points], abs=1e-15)
    assert torch.autograd.grad(left.sum(), logits)[0].tolist() == pytest.approx([slope(z) for z in points], abs=1e-6)


def tree_output(logit_of, leaves, level=0, index=0):
    if 2**level == len(leaves):
        return leaves[index]
    left = sigmoid(logit_of(level, index))
    children = [tree_output(logit_of, leaves, level + 1, 2 * index + side) for side in (0, 1)]
    return left * children[0] + (1 - left) * children[1]


def test_forest_with_heads_and_tree_weights():
    shapes = [(4,), (2, 3, 7, 4), (2, 3, 7), (2, 3, 8, 5), (2, 3)]
    x, weight, bias, leaves, weights = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    expected = torch.empty(2, 3, 5, dtype=torch.float64)
    for head in range(2):
        for tree in range(3):
            logits = weight[head, tree] @ x + bias[head, tree]
            out = tree_output(lambda level, index, z=logits: z[2**level - 1 + index], leaves[head, tree])
            expected[head, tree] = weights[head, tree] * out
    torch.testing.assert_close(ops.forest(x, weight, bias, leaves, tree_weights=weights, per_tree=True), expected)
    torch.testing.assert_close(ops.forest(x, weight, bias, leaves, tree_weights=weights), expected.mean(1))
    from_logits = ops.forest_from_logits(weight[0] @ x + bias[0], leaves[0], tree_weights=weights[0])
    torch.testing.assert_close(from_logits, expected[0].mean(0))


def test_oblivious_levels_go_root_first():
    logits, leaves = torch.randn(1, 3, dtype=torch.float64), torch.randn(1, 8, 2, dtype=torch.float64)
    expected = tree_output(lambda level, index: logits[0, level], leaves[0])
    torch.testing.assert_close(ops.oblivious_forest(logits, leaves), expected)


def test_tree_weights_broadcast_over_the_batch():
    logits, leaves, weights = torch.randn(2, 4, 3, 7), torch.randn(3, 8, 2), torch.randn(3)
    expected = ops.forest_from_logits(logits, leaves * weights[:, None, None])
    torch.testing.assert_close(ops.forest_from_logits(logits, leaves, tree_weights=weights), expected)
