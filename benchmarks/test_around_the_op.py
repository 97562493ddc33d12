"""What a layer does around its forest op: selecting features, the balance penalty, and a frozen layer's splits."""

from functools import partial

import pytest
import torch
from torch import Tensor

import neuroforest
from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import random_tensor
from neuroforest import nn, ops
from neuroforest.nn.balance import balance_penalty

pytestmark = pytest.mark.wide

NODE_TREES, NODE_DEPTH, NODE_FEATURES = 2048, 6, 108
# Rows, features, outputs, trees in each layer, the layers' depths, and the gate.
PENALISED = {
    "one tree": (128, 784, 10, 1, [5], "sigmoid"),
    "default": (256, 64, 10, 32, [5], "sigmoid"),
    "tabular": (1024, 100, 10, 128, [6], "sigmoid"),
    "wide": (512, 784, 10, 50, [6], "sigmoid"),
    "deep and hard": (128, 54, 2, 1, [*range(5, 15), 9, 12], "hard"),
}


@contenders("eager")
@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("features", [NODE_FEATURES, 2048])
@pytest.mark.parametrize("name", ["entmax15", "sparsemax"])
def test_selection(
    bench: Bench, contender: str, name: str, features: int, dim: int, mode: str, dtype: torch.dtype, backend: str
) -> None:
    """Uniform scores, as a new layer has. The reference sorts them."""
    scores = torch.rand(bench.sized(NODE_TREES), NODE_DEPTH, bench.sized(features), dtype=dtype, device=bench.device)
    with neuroforest.use_backend(backend if contender == OURS else "reference"):
        bench(partial(getattr(ops, name), dim=dim), scores.movedim(-1, dim).contiguous().requires_grad_(), flops=0)


def _loss(layer: nn.NeuralForest, x: Tensor, penalty: str) -> Tensor:
    if penalty == "with_penalty":
        out, term = layer(x, with_penalty=True)
        return out.square().mean() + term
    loss = layer(x).square().mean()
    if penalty == "by leaf_reach":
        return loss + balance_penalty(layer.leaf_reach(x).float().sum(0))
    return loss + layer.balance_penalty(x) if penalty == "apart" else loss


@contenders()
@pytest.mark.parametrize("penalty", ["none", "with_penalty", "apart", "by leaf_reach"])
@pytest.mark.parametrize("shape", PENALISED)
def test_balance_penalty(bench: Bench, contender: str, shape: str, penalty: str, dtype: torch.dtype) -> None:
    """A step with Adam."""
    rows, features, outputs, trees, depths, gate = PENALISED[shape]
    make = partial(nn.NeuralForest, features, outputs, trees=trees, gate=gate, device=bench.device, dtype=dtype)
    layers = torch.nn.ModuleList(make(depth=bench.sized(depth)) for depth in depths)
    optimizer = torch.optim.Adam(layers.parameters(), eps=1e-4, capturable=bench.as_graph)  # fp16 holds this eps
    x = random_tensor(bench.sized(rows), features, dtype=dtype, device=bench.device).detach()

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward([_loss(layer, x, penalty) for layer in layers])
        optimizer.step()

    bench(step)


@contenders("eager")
@pytest.mark.parametrize("rows", [1, 64])
def test_frozen_layer(bench: Bench, contender: str, rows: int, dtype: torch.dtype, backend: str) -> None:
    trees = bench.sized(NODE_TREES)
    layer = nn.ObliviousForest(NODE_FEATURES, 3, trees=trees, depth=NODE_DEPTH, device=bench.device, dtype=dtype)
    x = random_tensor(rows, NODE_FEATURES, dtype=dtype, device=bench.device).detach()
    with neuroforest.use_backend(backend if contender == OURS else "reference"):
        bench(partial(layer.requires_grad_(False), per_tree=True), x)
