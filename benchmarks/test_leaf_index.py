"""`leaf_index`, beside the same walk in plain PyTorch."""

from functools import partial

import pytest
import torch

from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import Shape, make_inputs
from neuroforest import ops
from neuroforest.backends.reference import forest as reference

pytestmark = pytest.mark.wide

SHAPES = [Shape(1, 768, 1, 11, 1), Shape(512, 256, 1, 6, 1), Shape(1, 64, 128, 6, 1), Shape(1024, 64, 16, 10, 1)]


@contenders("eager", "compiled")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_leaf_index(bench: Bench, contender: str, shape: Shape, dtype: torch.dtype) -> None:
    *splits, _ = (tensor.detach() for tensor in make_inputs(bench.shaped(shape), dtype, bench.device))
    bench(ops.leaf_index if contender == OURS else partial(reference.leaf_index, autocast=None), *splits)
