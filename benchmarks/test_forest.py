"""ops.forest beside the ways to write it in plain PyTorch, and in JAX where that is installed."""

from functools import partial
from importlib.util import find_spec

import pytest
import torch

from benchmarks import baselines
from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import SHAPES, Shape, make_inputs, random_shape
from neuroforest import ops
from neuroforest.backends.gates import GATES

FORMS = ("by_level", "by_broadcast", "by_path_matrix")
JAX_FORMS = ("jax by_level", "jax rows_last", "jax product_per_level", "looped over_rows", "looped over_trees")
with_baselines = contenders(
    *(f"{kind} {form}" for kind in ("eager", "compiled") for form in FORMS), *(JAX_FORMS if find_spec("jax") else ())
)

MAX_CPU_ROWS = 1024
# The path matrix costs 4^depth per tree and row, and is far behind the other forms in deeper trees.
MAX_PATH_MATRIX_DEPTH = 6
SMALL_FOREST = Shape(1, 32, 8, 4, 4)


def named_shape(name: str, bench: Bench) -> Shape:
    shape = bench.shaped(SHAPES[name])
    return shape._replace(batch=min(shape.batch, MAX_CPU_ROWS)) if bench.device.type == "cpu" else shape


def run_jax(bench: Bench, form: str, inputs: list[torch.Tensor]) -> None:
    if bench.device.type != "cpu" or inputs[0].dtype != torch.float32:
        pytest.skip("JAX is timed on the CPU in fp32")
    from benchmarks import jax_baselines

    work, peak_bytes = jax_baselines.jitted(getattr(jax_baselines, form), ops.forest, inputs, bench.mode == "step")
    bench.benchmark.extra_info["peak_bytes"] = peak_bytes
    bench.benchmark(work)


def run_forest(bench: Bench, shape: Shape, dtype: torch.dtype) -> None:
    shape = bench.shaped(shape)
    inputs = make_inputs(shape, dtype, bench.device)
    if bench.contender == OURS:
        return bench(ops.forest, *inputs, flops=shape.flops)
    form = bench.contender.split()[1]
    if bench.contender in JAX_FORMS:
        return run_jax(bench, form, inputs)
    if form == "by_path_matrix":
        if shape.depth > MAX_PATH_MATRIX_DEPTH and bench.device.type == "cpu":
            pytest.skip("too deep for the path matrix")
        inputs.append(baselines.path_matrix(2**shape.depth, dtype, bench.device))
    bench(getattr(baselines, form), *inputs)


def run_random(bench: Bench, shape: Shape, dtype: torch.dtype) -> None:
    bench.benchmark.extra_info["row"] = str(shape)
    run_forest(bench, shape, dtype)


@with_baselines
def test_named_shapes(bench: Bench, contender: str, shape_name: str, mode: str, dtype: torch.dtype) -> None:
    run_forest(bench, named_shape(shape_name, bench), dtype)


@pytest.mark.wide
@with_baselines
def test_random_small(bench: Bench, contender: str, shape_seed: int, mode: str, dtype: torch.dtype) -> None:
    run_random(bench, random_shape(shape_seed, max_features=128, max_outputs=16), dtype)


@pytest.mark.wide
@with_baselines
def test_random_wide(bench: Bench, contender: str, shape_seed: int, mode: str, dtype: torch.dtype) -> None:
    run_random(bench, random_shape(shape_seed, max_features=4096, max_outputs=1000), dtype)


@pytest.mark.wide
@with_baselines
@pytest.mark.parametrize("rows", [1, 32, 1024, 1_000_000])
def test_batch_sizes(bench: Bench, contender: str, rows: int, mode: str, dtype: torch.dtype) -> None:
    run_forest(bench, SMALL_FOREST._replace(batch=rows), dtype)


@pytest.mark.wide
@pytest.mark.parametrize("grown", ["nothing", "batch", "trees"])
def test_ten_times(bench: Bench, grown: str, mode: str, dtype: torch.dtype) -> None:
    shape = named_shape("tabular", bench)
    run_forest(bench, shape if grown == "nothing" else shape._replace(**{grown: 10 * getattr(shape, grown)}), dtype)


@pytest.mark.wide
@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("name", ["tabular", "shallow", "deep"])
def test_gates(bench: Bench, name: str, gate: str, mode: str, dtype: torch.dtype) -> None:
    """In forward mode, the hard gates follow one path."""
    bench(partial(ops.forest, gate=gate), *make_inputs(named_shape(name, bench), dtype, bench.device))


@pytest.mark.wide
@pytest.mark.parametrize("mixing", ["mean", "per_tree", "tree_weights"])
@pytest.mark.parametrize("name", ["tabular", "many", "shallow", "deep"])
def test_mixing(bench: Bench, name: str, mixing: str, mode: str, dtype: torch.dtype) -> None:
    shape = named_shape(name, bench)
    weights = torch.rand(shape.batch, shape.trees, dtype=dtype, device=bench.device, requires_grad=True)

    def forest(*inputs: torch.Tensor) -> torch.Tensor:
        tree_weights = inputs[-1] if mixing == "tree_weights" else None
        return ops.forest(*inputs[:-1], tree_weights=tree_weights, per_tree=mixing == "per_tree")

    bench(forest, *make_inputs(shape, dtype, bench.device), weights)
