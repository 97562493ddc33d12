"""leaf_mass and forest_and_mass against the reach of every row, summed."""

import pytest
import torch

from neuroforest import ops, use_backend
from neuroforest.backends.checking.compare import errors
from tests.ops.forest.cases import TOLERANCE, Case

CASES = [
    Case(rows=70, features=70, depth=5),
    Case(rows=3, trees=20, depth=2, bias=False),
    Case(gate="hard", rows=20, trees=1, depth=10),
    Case(gate="smoothstep", heads=2, per_tree=True, dtype=torch.float64),
    Case(gate="sparsemoid", features=300, outputs=20),
    Case(weighted=True),
]


def by_definition(x, weight, bias, leaves, *, gate, **options):
    logits = torch.einsum("bf,...nf->b...n", x, weight) + (0 if bias is None else bias)
    return ops.forest(x, weight, bias, leaves, gate=gate, **options), ops.leaf_reach(logits, gate=gate).sum(0)


def apart(x, weight, bias, leaves, *, gate, **options):
    return ops.forest(x, weight, bias, leaves, gate=gate, **options), ops.leaf_mass(x, weight, bias, gate=gate)


def results(function, case, inputs):
    wanted = [tensor.requires_grad_() for tensor in inputs.values() if tensor is not None]
    both = function(**inputs, gate=case.gate, per_tree=case.per_tree)
    grads = [torch.arange(t.numel()).remainder(7).sub(3).view(t.shape).to(t) for t in both]
    return [*both, *torch.autograd.grad(both, wanted, grads)]


@pytest.mark.parametrize("function", [ops.forest_and_mass, apart])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(target, case, function):
    inputs = case.inputs(target.device)
    with use_backend("reference"):
        exact = results(by_definition, case, {k: t if t is None else t.detach().double() for k, t in inputs.items()})
    for found, expected in zip(results(function, case, inputs), exact, strict=True):
        assert found.shape == expected.shape
        assert errors(found, expected).overall <= TOLERANCE[case.dtype]


def test_more_rows_than_fp16_counts():
    x, weight = torch.ones(70001, 1, dtype=torch.float16), torch.ones(1, 1, 1, dtype=torch.float16)
    assert ops.leaf_mass(x, weight, gate="hard").tolist() == [[70001, 0]]
