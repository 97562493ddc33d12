"""The ops that take the caller's logits."""

from functools import partial

import pytest
import torch
from torch import Tensor

from benchmarks import baselines
from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import NODE, Shape, random_tensor
from neuroforest import ops

REACH = {"by_level": baselines.reach_by_level, "by_broadcast": baselines.reach_by_broadcast}
with_baselines = contenders(*(f"{kind} {form}" for kind in ("eager", "compiled") for form in REACH))
FULL_TREES = [Shape(1024, 0, 128, 6, 10), Shape(1, 0, 128, 6, 10)]
OTHER_NODES = [NODE._replace(batch=1), NODE._replace(batch=64), NODE._replace(outputs=1)]


def make_inputs(bench: Bench, shape: Shape, logits_per_tree: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    draw = partial(random_tensor, dtype=dtype, device=bench.device)
    return draw(shape.batch, shape.trees, logits_per_tree), draw(shape.trees, 2**shape.depth, shape.outputs)


@contenders("eager", "compiled")
@pytest.mark.parametrize(
    "shape", [NODE, *(pytest.param(shape, marks=pytest.mark.wide) for shape in OTHER_NODES)], ids=str
)
def test_oblivious_forest(bench: Bench, contender: str, shape: Shape, mode: str, dtype: torch.dtype) -> None:
    shape = bench.shaped(shape)
    function = partial(ops.oblivious_forest, per_tree=True) if contender == OURS else baselines.oblivious
    bench(function, *make_inputs(bench, shape, shape.depth, dtype), flops=shape.flops)


@pytest.mark.wide
@with_baselines
@pytest.mark.parametrize("shape", FULL_TREES, ids=str)
def test_forest_from_logits(bench: Bench, contender: str, shape: Shape, mode: str, dtype: torch.dtype) -> None:
    def baseline(logits: Tensor, leaves: Tensor) -> Tensor:
        return baselines.mix(reach(logits), leaves)

    shape = bench.shaped(shape)
    reach = REACH.get(contender.split()[-1])
    function = ops.forest_from_logits if contender == OURS else baseline
    bench(function, *make_inputs(bench, shape, 2**shape.depth - 1, dtype), flops=shape.flops)


@pytest.mark.wide
@with_baselines
@pytest.mark.parametrize("shape", FULL_TREES, ids=str)
def test_leaf_reach(bench: Bench, contender: str, shape: Shape, mode: str, dtype: torch.dtype) -> None:
    shape = bench.shaped(shape)
    logits, _ = make_inputs(bench, shape, 2**shape.depth - 1, dtype)
    bench(ops.leaf_reach if contender == OURS else REACH[contender.split()[1]], logits, flops=0)
