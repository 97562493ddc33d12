"""A step with hard gates in CUDA, whatever the cost rule says: along paths is "ours", and every node is "eager"."""

from functools import partial
from unittest.mock import patch

import pytest
import torch

from benchmarks.harness import OURS, Bench, contenders
from neuroforest import ops
from neuroforest.backends.gpu import forest

ROWS, TREES, OUTPUTS = 4096, 16, 2


@pytest.mark.wide
@contenders("eager")
@pytest.mark.parametrize("depth", [8, 10, 11, 12, 14])
@pytest.mark.parametrize("features", [64, 784])
def test_hard_routes(bench: Bench, contender: str, features: int, depth: int, mode: str, dtype: torch.dtype) -> None:
    if bench.device.type != "cuda" and not bench.tiny:
        pytest.skip("only a GPU has this choice")
    rows, trees, features, leaves = *map(bench.sized, (ROWS, TREES, features)), 2 ** bench.sized(depth)
    shapes = (rows, features), (trees, leaves - 1, features), (trees, leaves - 1), (trees, leaves, OUTPUTS)
    inputs = [torch.randn(shape, dtype=dtype, device=bench.device, requires_grad=True) for shape in shapes]
    with patch.object(forest, "paths_are_cheaper", return_value=contender == OURS):
        bench(partial(ops.forest, gate="hard"), *inputs)
