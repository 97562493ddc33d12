"""The forest layers, each beside itself on the reference back end, which is plain PyTorch."""

from functools import partial

import pytest
import torch

import neuroforest
from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import random_tensor
from neuroforest import nn

ROWS = 256
FEATURES = 64
LAYERS = {
    "NeuralForest": partial(nn.NeuralForest, FEATURES, 10, trees=32, depth=5),
    "NeuralForest probability": partial(nn.NeuralForest, FEATURES, 10, trees=32, depth=5, leaves="probability"),
    "ObliviousForest": partial(nn.ObliviousForest, FEATURES, 3, trees=128, depth=6),
    "BoostedForest": partial(nn.BoostedForest, FEATURES, 10, trees=32, depth=5, heads=2),
}


@pytest.mark.wide
@contenders("eager", "compiled")
@pytest.mark.parametrize("name", LAYERS)
def test_layers(bench: Bench, contender: str, name: str, mode: str, dtype: torch.dtype, backend: str) -> None:
    layer = LAYERS[name](device=bench.device, dtype=dtype)
    with neuroforest.use_backend(backend if contender == OURS else "reference"):
        bench(layer, random_tensor(bench.sized(ROWS), FEATURES, dtype=dtype, device=bench.device))
