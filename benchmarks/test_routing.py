"""The routing ops, and a whole Neural Decision Tree. Baselines that wait for the device cannot run as a graph."""

from functools import partial

import pytest
import torch
from torch import Tensor

from benchmarks import baselines, plain_ndt
from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import random_tensor
from neuroforest import ops
from neuroforest.models import NeuralDecisionTree

wide = partial(pytest.param, marks=pytest.mark.wide)
TREES = [(1, 2), (128, 2), (128, 6), (1024, 2), (1024, 6), wide(8192, 4), wide(8192, 6)]
TREES += [wide(1, 6), wide(16, 2), wide(16, 6)]
LAYERS = [(1024, 16, 784, 300), wide(8192, 64, 784, 300), wide(16, 8, 1024, 1024), wide(65536, 4096, 16, 16)]
MOVES = [(65536, 32), (8192, 784), wide(1 << 20, 32), wide(65536, 784)]


def skip_if_graph(bench: Bench) -> None:
    if bench.as_graph:
        pytest.skip("it waits for the device")


def time_tree(bench: Bench, baseline: type[torch.nn.Module], rows: int, depth: int, dtype: torch.dtype) -> None:
    rows, depth = map(bench.sized, (rows, depth))
    ours = partial(NeuralDecisionTree, plain_ndt.FEATURES, plain_ndt.CLASSES)
    model = (ours if bench.contender == OURS else baseline)(depth=depth).to(bench.device, dtype)
    x = torch.randn(rows, plain_ndt.FEATURES).to(bench.device, dtype)
    bench(model, x, torch.randint(plain_ndt.CLASSES, (rows,)).to(bench.device))


@contenders("eager")
@pytest.mark.parametrize(("rows", "depth"), TREES)
def test_tree_against_recursion(
    bench: Bench, contender: str, rows: int, depth: int, mode: str, dtype: torch.dtype
) -> None:
    skip_if_graph(bench)
    time_tree(bench, plain_ndt.Recursive, rows, depth, dtype)


@pytest.mark.wide
@contenders("eager", "compiled")
@pytest.mark.parametrize(("rows", "depth"), [(1024, 2), (8192, 4), (8192, 6)])
def test_tree_against_every_node(
    bench: Bench, contender: str, rows: int, depth: int, mode: str, dtype: torch.dtype
) -> None:
    time_tree(bench, plain_ndt.EveryNode, rows, depth, dtype)


def routed(x: Tensor, weight: Tensor, groups: Tensor) -> Tensor:
    part = ops.partition(groups, len(weight))
    return ops.join_batch(ops.grouped_linear(ops.sub_batch(x, part), weight, None, part), part)


@contenders("eager loop", "eager dense")
@pytest.mark.parametrize(("rows", "groups", "inputs", "outputs"), LAYERS)
def test_routed_layer(
    bench: Bench, contender: str, rows: int, groups: int, inputs: int, outputs: int, mode: str, dtype: torch.dtype
) -> None:
    rows, groups, inputs, outputs = map(bench.sized, (rows, groups, inputs, outputs))
    if contender == "eager loop":
        skip_if_graph(bench)
    if contender == "eager dense" and groups > (64 if bench.device.type == "cuda" else 8):
        pytest.skip("far slower than the loop")
    function = {OURS: routed, "eager loop": baselines.routed_by_loop, "eager dense": baselines.routed_densely}
    draw = partial(random_tensor, dtype=dtype, device=bench.device)
    ids = torch.randint(groups, (rows,)).to(bench.device)
    flops = 2 * rows * inputs * outputs
    bench(function[contender], draw(rows, inputs), draw(groups, outputs, inputs), ids, flops=flops)


@contenders("eager")
@pytest.mark.parametrize("op", ["sub_batch", "join_batch"])
@pytest.mark.parametrize(("rows", "width"), MOVES)
def test_move_against_a_copy(bench: Bench, contender: str, op: str, rows: int, width: int, dtype: torch.dtype) -> None:
    rows, width = map(bench.sized, (rows, width))
    part = ops.partition(torch.randint(16, (rows,)).to(bench.device), 16)
    x = torch.randn(rows, width).to(bench.device, dtype)
    bench(partial(getattr(ops, op), part=part) if contender == OURS else torch.clone, x)


def sort_and_count(groups: Tensor, count: int) -> tuple[Tensor, Tensor]:
    ids, order = groups.sort(stable=True)
    return order, torch.searchsorted(ids, torch.arange(count + 1, device=groups.device))


@contenders("eager")
@pytest.mark.parametrize(("rows", "count"), [(8192, 64), wide(1 << 20, 65536)])
def test_partition(bench: Bench, contender: str, rows: int, count: int) -> None:
    groups = torch.randint(count, (bench.sized(rows),)).to(bench.device)
    bench(ops.partition if contender == OURS else sort_and_count, groups, count)


def gather_and_mask(x: Tensor, links: Tensor) -> Tensor:
    index = links[..., None]
    return x.gather(1, index.clamp(min=0).expand(-1, -1, x.shape[2])).masked_fill(index < 0, 0)


@contenders("eager", "compiled")
@pytest.mark.parametrize(("batch", "slots", "width"), [(256, 64, 128), wide(1, 8192, 512)])
def test_allocate_batch(
    bench: Bench, contender: str, batch: int, slots: int, width: int, mode: str, dtype: torch.dtype
) -> None:
    batch, slots, width = map(bench.sized, (batch, slots, width))
    x = random_tensor(batch, slots, width, dtype=dtype, device=bench.device)
    links = torch.randint(-1, slots, (batch, 2 * slots)).to(bench.device)
    bench(ops.allocate_batch if contender == OURS else gather_and_mask, x, links, flops=0)
