"""Rounding error, and inputs at the edges of each format."""

import pytest
import torch

from neuroforest import ops
from neuroforest.backends.gates import GATES
from tests.ops.forest.cases import OPS, Case, relative_error


class Eager(Case):
    """The forest as users write it, every step in the inputs' dtype."""

    def __call__(self, inputs):
        x, weight, bias, leaves, _ = inputs.values()
        left = torch.nn.functional.linear(x, weight.flatten(0, 1), bias.flatten()).unflatten(1, bias.shape).sigmoid()
        reach = torch.ones_like(left[..., :1])
        for level in left.split([2**depth for depth in range(self.depth)], -1):
            reach = torch.stack([reach * level, reach * (1 - level)], -1).flatten(2)
        return reach.flatten(1) @ leaves.flatten(0, 1) / len(leaves)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("features, depth, outputs", [(32, 4, 1), (64, 6, 10), (16, 8, 2), (300, 5, 3), (500, 5, 40)])
def test_16_bit_error_is_no_worse_than_eager(target, dtype, features, depth, outputs):
    if dtype not in target.dtypes:
        pytest.skip(f"no {dtype} here")
    sizes = {"rows": 128, "features": features, "trees": 4, "depth": depth, "outputs": outputs, "dtype": dtype}
    case = Case(**sizes)
    inputs = case.inputs(target.device)
    found, eager, exact = case.results(inputs), Eager(**sizes).results(inputs), case.exact(inputs)
    for name in exact:
        assert relative_error(found[name], exact[name]) <= relative_error(eager[name], exact[name]), name


def test_fp32_error_does_not_grow_with_the_sums(target):
    if target.backend == "reference":
        pytest.skip("its sums are torch's own")
    scale = 1 if target.simulated else 64
    Case(rows=4096 * scale, trees=1, depth=4).check(target.device)
    Case(rows=4, trees=256 * scale, depth=5).check(target.device)


def test_tiny_probabilities_keep_their_digits_under_a_log_loss(target):
    x = torch.tensor([[1.0], [-1.0]], device=target.device, requires_grad=True)
    weight = torch.full((1, 3, 1), 12.5, device=target.device)
    leaves = torch.eye(4, device=target.device)[None]
    log_probabilities = ops.forest(x, weight, None, leaves).log()
    torch.testing.assert_close(log_probabilities[0, 3].item(), -25.0, rtol=1e-6, atol=0)
    (grad,) = torch.autograd.grad(log_probabilities[0, 3] + log_probabilities[1, 0], x)
    torch.testing.assert_close(grad.flatten().tolist(), [-25.0, 25.0], rtol=1e-5, atol=0)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("size", [1e4, 1e30, torch.inf])
@pytest.mark.parametrize("op", OPS[1:])
def test_saturated_and_infinite_logits(target, op, gate, size):
    case = Case(op, gate=gate, depth=5, weighted=True)
    inputs = case.inputs(target.device)
    inputs["logits"] = torch.where(inputs["logits"].abs() > 0.3, inputs["logits"].sign() * size, inputs["logits"])
    case.check(target.device, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("gate", GATES)
def test_unscaled_inputs_and_infinite_biases_stay_finite(target, gate, dtype):
    for outputs in (2, 20):
        case = Case(gate=gate, outputs=outputs, dtype=dtype)
        inputs = case.inputs(target.device)
        inputs["x"] *= 1e12 if dtype == torch.float32 else 1e3
        inputs["bias"][0, :2] = torch.tensor([torch.inf, -torch.inf])
        assert all(tensor.isfinite().all() for tensor in case.results(inputs).values())


@pytest.mark.parametrize(
    "gate, edge", [("smoothstep", 0.5), ("entmoid15", 2.0), ("sparsemoid", 1.0), ("hard", 1.0), ("hard_softsign", 1.0)]
)
@pytest.mark.parametrize("op", OPS[1:])
def test_gates_at_exactly_0_and_1(target, op, gate, edge):
    case = Case(op, gate=gate, dtype=torch.float64)
    inputs = case.inputs(target.device)
    inputs["logits"] = (inputs["logits"] * 4).round() * edge / 2  # the edges, zero, and points within and beyond
    case.check(target.device, inputs)
    for dtype in (torch.float32, torch.float64):
        logits = torch.tensor([edge, -edge, 3 * edge], dtype=dtype, device=target.device).view(3, 1, 1)
        assert ops.leaf_reach(logits, gate=gate).flatten().tolist() == [1, 0, 0, 1, 1, 0]


def test_an_infinite_feature_saturates_its_row(target):
    case = Case()
    inputs = case.inputs(target.device)
    inputs["x"][0, 1] = torch.inf
    torch.testing.assert_close(case(inputs), case.exact(inputs)["out"].float())


def test_fp16_with_tree_weights_far_from_1(target):
    for outputs in (2, 20):
        case = Case(rows=20, depth=6, outputs=outputs, weighted=True, per_tree=True, dtype=torch.float16)
        for weight, leaf in [(1e-3, 100), (300, 0.01)]:
            inputs = case.inputs(target.device)
            inputs["tree_weights"] *= weight
            inputs["leaves"] *= leaf
            case.check(target.device, inputs)
