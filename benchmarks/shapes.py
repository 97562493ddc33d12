"""The forests that the benchmarks run: named ones, and seeded random ones that nobody tuned for."""

import math
import random
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp64": torch.float64}
# A random shape is drawn again while it would take a baseline too long, or too much memory.
MAX_RANDOM_FLOPS = 2e10
MAX_RANDOM_LEAVES = 2e7
MAX_RANDOM_PARAMETERS = 2e7


class Shape(NamedTuple):
    batch: int
    features: int
    trees: int
    depth: int
    outputs: int

    def __str__(self) -> str:
        return " ".join(f"{letter}{size}" for letter, size in zip("BFTDC", self) if size)

    @property
    def parameters(self) -> int:
        leaves = 2**self.depth
        return self.trees * ((leaves - 1) * self.features + leaves * self.outputs)

    @property
    def flops(self) -> int:
        """Of the forward pass's two products."""
        return 2 * self.batch * self.parameters


SHAPES = {
    "paper": Shape(200, 256, 50, 6, 10),
    "tabular": Shape(8192, 128, 128, 6, 10),
    "many": Shape(2048, 64, 1024, 6, 2),
    "shallow": Shape(16384, 32, 256, 4, 1),
    "deep": Shape(4096, 64, 16, 10, 2),
    "head": Shape(1024, 1024, 10, 8, 1000),
}
NODE = Shape(512, 0, 2048, 6, 3)


def log_uniform(draw: random.Random, smallest: int, largest: int) -> int:
    return round(math.exp(draw.uniform(math.log(smallest), math.log(largest))))


def random_shape(seed: int, max_features: int, max_outputs: int) -> Shape:
    """Each size is log-uniform, and the depth uniform."""
    draw = random.Random(f"{seed} {max_features} {max_outputs}")
    size = partial(log_uniform, draw, 1)
    while True:
        shape = Shape(size(16384), size(max_features), size(4096), draw.randint(1, 10), size(max_outputs))
        leaves = shape.batch * shape.trees * 2**shape.depth
        if (
            shape.flops <= MAX_RANDOM_FLOPS
            and leaves <= MAX_RANDOM_LEAVES
            and shape.parameters <= MAX_RANDOM_PARAMETERS
        ):
            return shape


def random_tensor(*size: int, dtype: torch.dtype, device: torch.device, scale: float = 1) -> Tensor:
    return (torch.randn(size) * scale).to(device, dtype).requires_grad_()


def make_inputs(shape: Shape, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    """x, weight, bias and leaves."""
    batch, features, trees, depth, outputs = shape
    nodes = 2**depth - 1
    return [
        random_tensor(batch, features, dtype=dtype, device=device),
        random_tensor(trees, nodes, features, dtype=dtype, device=device, scale=2 / features**0.5),
        random_tensor(trees, nodes, dtype=dtype, device=device),
        random_tensor(trees, nodes + 1, outputs, dtype=dtype, device=device),
    ]
