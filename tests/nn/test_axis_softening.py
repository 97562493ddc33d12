"""`soften` suits any column, and leaves parameters that Adam tunes whatever the units."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from neuroforest.nn import AxisForest

ROWS = 4000


def stumps(thresholds, **options):
    """One output for each threshold on column 0: the share of a row that goes left."""
    count = np.arange(len(thresholds))
    children, leaves = ~np.arange(2 * len(count)).reshape(-1, 2), [[1], [0]] * len(count)
    return AxisForest(1, 0 * count, children, count, thresholds, leaves, columns=count, **options)


def column(values):
    return torch.as_tensor(values, dtype=torch.float32)[:, None]


COLUMNS = {
    "normal": lambda draw: draw.normal(size=ROWS),
    "skewed": lambda draw: np.exp(5 * draw.normal(size=ROWS)),
    "huge": lambda draw: 1e30 * draw.normal(size=ROWS),
    "tiny": lambda draw: 1e-20 * draw.normal(size=ROWS),
    "binary": lambda draw: draw.random(ROWS) < 0.3,
    "rare": lambda draw: draw.random(ROWS) < 0.001,
    "counts": lambda draw: draw.poisson(3, ROWS),
    "mostly zero": lambda draw: draw.lognormal(size=ROWS) * (draw.random(ROWS) < 0.2),
    "clusters": lambda draw: draw.integers(0, 2, ROWS) + 1e-4 * draw.normal(size=ROWS),
    "marker": lambda draw: np.where(draw.random(ROWS) < 0.3, -9999, draw.normal(size=ROWS)),
    "gaps": lambda draw: np.where(draw.random(ROWS) < 0.3, draw.choice([np.nan, np.inf], ROWS), draw.random(ROWS)),
    "neighbouring floats": lambda draw: 2.0**30 + 128 * draw.integers(0, 4, ROWS),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_few_rows_are_in_doubt_and_none_changes_sides(name):
    x = column(COLUMNS[name](np.random.default_rng(0)))
    values = x[x.isfinite()].sort().values
    on_rows = values[torch.linspace(0, len(values) - 1, 41).long()].unique()
    thresholds = torch.cat([on_rows, on_rows.nextafter(torch.tensor(-torch.inf)), (on_rows[1:] + on_rows[:-1]) / 2])
    forest = stumps(thresholds)
    hard, index = forest(x), forest.leaf_index(x)
    soft = forest.soften(x)(x)
    assert forest.soft
    assert torch.equal(forest.leaf_index(x), index)
    # On evenly spread rows, the mean is 2 ln 2 times the width.
    assert (soft - hard).abs().mean(0).max() < 0.04
    soft.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in forest.parameters())
    assert_close(stumps(thresholds).soften(x, width=1e-7)(x), hard, atol=1e-6, rtol=0)


@pytest.mark.parametrize("width", [0.01, 0.025, 0.2])
def test_the_logit_changes_by_one_over_the_width(width):
    forest = stumps([0.1, 3.0, 9.0]).soften(column(np.linspace(0, 10, ROWS)), width)
    assert_close(forest.sharpness, torch.full((3,), 1 / (10 * width)), rtol=0.01, atol=0)
    assert_close(forest.threshold, torch.tensor([0.1, 3.0, 9.0]), atol=10 / ROWS, rtol=0)


def test_a_threshold_on_ties_moves_off_them():
    forest = stumps([0.0, np.nextafter(1, 0)]).soften(column([0, 1] * 50))
    assert_close(forest.threshold, torch.tensor([0.5, 0.5]))
    assert_close(forest.sharpness, torch.tensor([20.0, 20.0]))


def test_what_has_no_width_stays_hard():
    x = column(np.arange(10))
    forest = stumps([np.inf, 1e300, 0.0, 4.5], categories={2: [3]}).soften(x)
    assert forest.sharpness.isinf().tolist() == [True, True, True, False]
    for constant in (3.0, np.nan):
        assert not stumps([3.0]).soften(column([constant] * 5)).soft


@pytest.mark.parametrize(("rows", "width"), [(1, 0.1), (5, 0), (5, 1.5), (5, np.nan)])
def test_bad_arguments_are_refused(rows, width):
    with pytest.raises(ValueError, match=r"two rows|width must be"):
        stumps([0.0]).soften(torch.randn(rows, 1), width)


def test_adam_finds_a_threshold_whatever_the_units():
    x = torch.rand(500, 1)
    for unit, output_unit in [(1, 1), (1e8, 1e4), (1e-8, 1e-4)]:
        forest = AxisForest(1, [0], [[~0, ~1]], [0], [0.45 * unit], [[0.8 * output_unit], [0]]).soften(x * unit)
        optimizer = torch.optim.Adam(forest.parameters(), lr=0.03)
        for _ in range(150):
            optimizer.zero_grad()
            (forest(x * unit) / output_unit - (x <= 0.5).float()).square().mean().backward()
            optimizer.step()
        assert forest.threshold.item() / unit == pytest.approx(0.5, abs=0.005)
        assert (forest.harden()(x * unit) / output_unit - (x <= 0.5).float()).abs().median() < 0.02
