"""What trains a hard split. Both ops are plain torch calls, so their baseline is the same code compiled."""

from functools import partial

import pytest
import torch

from benchmarks.harness import Bench, contenders
from benchmarks.shapes import random_tensor
from neuroforest import ops

pytestmark = pytest.mark.wide

NODES = 64
CLASSES = 10


@contenders("compiled")
@pytest.mark.parametrize("rows", [1024, 1_000_000])
def test_dirac(bench: Bench, contender: str, rows: int, mode: str, dtype: torch.dtype) -> None:
    bench(ops.dirac, random_tensor(bench.sized(rows), dtype=dtype, device=bench.device), flops=0)


@contenders("compiled")
@pytest.mark.parametrize("rows", [1024, 1_000_000])
def test_information_gain(bench: Bench, contender: str, rows: int, mode: str, dtype: torch.dtype) -> None:
    rows = bench.sized(rows)
    sides = torch.randn(rows, 2).softmax(-1).to(bench.device, dtype).requires_grad_()
    labels, nodes = (torch.randint(count, (rows,)).to(bench.device) for count in (CLASSES, NODES))
    bench(partial(ops.information_gain, count=NODES, classes=CLASSES), sides, labels, nodes, flops=0)
