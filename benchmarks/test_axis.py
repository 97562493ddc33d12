"""AxisForest on fitted models. "eager" is the library's own `predict` for hard trees, and ops.forest for soft ones."""

import random
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor

from benchmarks import baselines
from benchmarks.harness import OURS, Bench, contenders
from benchmarks.shapes import log_uniform
from neuroforest import nn, ops

FITTED_ROWS = 5000
MAX_RANDOM_LEAVES = 2e7  # over all rows, which the compiled forms hold in memory


class Task(NamedTuple):
    rows: int
    features: int
    trees: int
    depth: int = 0  # the library's default
    classes: int = 1
    gaps: float = 0

    def __str__(self) -> str:
        return " ".join(f"{letter}{size}" for letter, size in zip(("B", "F", "T", "D", "C", "gaps "), self) if size)


HARD = Task(5000, 50, 300)
SOFT = Task(1024, 50, 400, 6)
soft_contenders = contenders("eager", "compiled by_level", "compiled by_broadcast", "compiled by_path_matrix")


def random_task(seed: int, soft: bool) -> Task:
    draw = random.Random(f"axis {seed} {soft}")
    size = partial(log_uniform, draw)
    if not soft:
        depth, classes, gaps = draw.choice([0, 0, 3, 9]), draw.choice([1, 1, 3, 7]), draw.choice([0, 0.1])
        return Task(size(1, 50_000), size(4, 200), size(10, 600), depth, classes, gaps)
    task = Task(size(16, 8192), size(4, 200), size(10, 600), draw.randint(2, 8))
    return task._replace(rows=min(task.rows, int(MAX_RANDOM_LEAVES / task.trees / 2**task.depth)))


def made_up_rows(task: Task, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Every column matters, alone and with its neighbour, so that trees grow to their full size."""
    draw = np.random.default_rng(seed)
    x = draw.standard_normal((rows, task.features), np.float32)
    y = (np.sin(2 * x) + x * np.roll(x, 1, 1)) @ np.linspace(1, 0.2, task.features) + draw.standard_normal(rows)
    if task.classes > 1:
        y = y.argsort().argsort() * task.classes // rows
    x[draw.random(x.shape) < task.gaps] = np.nan
    return x, y


@cache
def fitted(library: str, task: Task) -> tuple[Any, Any]:
    """The model, and its function from rows to raw output, on as many threads as torch has."""
    pytest.importorskip("treelite")
    module, (x, y) = pytest.importorskip(library), made_up_rows(task, FITTED_ROWS, 0)
    options = {"nthread": torch.get_num_threads()} | ({"max_depth": task.depth} if task.depth else {})
    if task.classes > 1:
        options |= {"objective": "multiclass" if library == "lightgbm" else "multi:softprob", "num_class": task.classes}
    rounds = max(1, task.trees // task.classes)
    if library == "lightgbm":
        model = module.train(options | {"verbose": -1}, module.Dataset(x, y), rounds)
        return model, partial(model.predict, raw_score=True, num_threads=options["nthread"])
    model = module.train(options, module.DMatrix(x, y), rounds)
    return model, partial(model.inplace_predict, predict_type="margin")


def prepared(bench: Bench, library: str, task: Task) -> tuple[nn.AxisForest, Any, np.ndarray]:
    task = task._replace(**{name: bench.sized(getattr(task, name)) for name in ("rows", "features", "trees", "depth")})
    bench.benchmark.extra_info["row"] = f"{library} {task}"
    model, predict = fitted(library, task._replace(rows=0))
    return nn.AxisForest.from_ensemble(model, device=bench.device), predict, made_up_rows(task, task.rows, 1)[0]


def run_hard(bench: Bench, library: str, task: Task) -> None:
    forest, predict, rows = prepared(bench, library, task)
    x, expected = torch.from_numpy(rows).to(bench.device), predict(rows).reshape(len(rows), -1)
    with torch.no_grad():
        assert np.abs(forest(x).cpu().numpy() - expected).max() <= 1e-5 * max(np.abs(expected).max(), 1)
    bench.mode = "forward"
    bench(*((forest, x) if bench.contender == OURS else (predict, rows)))


def as_full_trees(forest: nn.AxisForest) -> list[Tensor]:
    """Feature, threshold and sharpness [T, 2^D - 1], and leaves [T, 2^D, 1]. A leaf that comes early is repeated."""
    level, splits = forest.roots.long()[:, None], []
    for _ in range(forest.depth):
        splits.append(level.clamp(min=0))
        level = forest.child.long()[splits[-1]].where(level[..., None] >= 0, level[..., None]).flatten(1)
    split = torch.cat(splits, 1)
    leaves = (forest.leaves[~level] * forest.trees + forest.bias) * forest.scale.item()
    values = (forest.threshold[split], forest.sharpness[split], leaves)
    return [forest.feature.long()[split], *(value.detach().requires_grad_() for value in values)]


def by_gathering(
    form: str, x: Tensor, feature: Tensor, threshold: Tensor, sharpness: Tensor, leaves: Tensor, paths: Tensor
) -> Tensor:
    """Plain PyTorch that reads one column for each split."""
    logits = sharpness * (threshold - x.index_select(1, feature.flatten()).unflatten(1, feature.shape))
    if form != "by_path_matrix":
        return baselines.mix(getattr(baselines, f"reach_{form}")(logits), leaves)
    return baselines.mix(baselines.reach_by_path_matrix(torch.nn.functional.pad(logits, (0, 1)), paths), leaves)


def run_soft(bench: Bench, task: Task) -> None:
    forest, _, rows = prepared(bench, "xgboost", task)
    x = torch.from_numpy(rows).to(bench.device).requires_grad_()
    forest.soften(torch.randn(FITTED_ROWS, forest.in_features, device=bench.device))
    if bench.contender == OURS:
        return bench(forest, x)
    feature, threshold, sharpness, leaves = as_full_trees(forest)
    if bench.contender == "eager":
        weight = -sharpness[..., None] * torch.nn.functional.one_hot(feature, forest.in_features)
        function, arguments = (
            ops.forest,
            [weight.detach().requires_grad_(), (sharpness * threshold).detach().requires_grad_(), leaves],
        )
    else:
        function = partial(by_gathering, bench.contender.split()[1])
        arguments = [feature, threshold, sharpness, leaves, baselines.path_matrix(leaves.shape[1], x.dtype, x.device)]
    torch.testing.assert_close(function(x[:8], *arguments), forest(x[:8]), rtol=1e-3, atol=1e-3)
    bench(function, x, *arguments)


@contenders("eager")
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_hard_axis(bench: Bench, contender: str, library: str) -> None:
    run_hard(bench, library, HARD)


@pytest.mark.wide
@contenders("eager")
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_hard_axis_random(bench: Bench, contender: str, library: str, shape_seed: int) -> None:
    run_hard(bench, library, random_task(shape_seed, soft=False))


@soft_contenders
@pytest.mark.parametrize("rows", [256, SOFT.rows])
def test_soft_axis(bench: Bench, contender: str, rows: int, mode: str) -> None:
    run_soft(bench, SOFT._replace(rows=rows))


@pytest.mark.wide
@soft_contenders
def test_soft_axis_random(bench: Bench, contender: str, shape_seed: int, mode: str) -> None:
    run_soft(bench, random_task(shape_seed, soft=True))
