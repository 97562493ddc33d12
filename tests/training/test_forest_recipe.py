"""What is the default forest's own. The tests over `QUICK` cover resuming, torchrun, GPUs and saving."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from neuroforest.models.mixed_forest import TableForests
from neuroforest.training import fit as fitting
from neuroforest.training.boosting import Booster
from neuroforest.training.data import Dataset, Rows, Task
from neuroforest.training.objectives import SquaredError
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import Processes
from neuroforest.training.recipes.forest import ForestOptions, ForestRecipe
from neuroforest.training.shares import fit_mix
from tests.training.samples import flats_dataset, quick

fit = partial(fitting.fit, processes=Processes.alone("cpu"))


def least_error(predictor):
    return min(entry["validation_error"] for entry in predictor.history)


def steps(rows, seed):
    """Sharp thresholds in two columns of twelve."""
    x = np.random.default_rng(seed).normal(size=(rows, 12))
    return Dataset(x, (x[:, 0] > 0.3) + 2.0 * (np.abs(x[:, 1]) < 0.5), regression=True)


def test_grown_trees_find_the_thresholds_that_oblique_ones_blur():
    test = steps(500, seed=1)
    mixed, oblique = (fit(steps(600, seed=0), quick(grown_trees=count)) for count in (100, 0))
    errors = [np.square(each.predict(test.inputs) - test.targets).mean() for each in (mixed, oblique)]
    assert errors[0] < errors[1] / 2


def test_the_joined_model_is_the_mix_that_was_validated_with_or_without_gradients(tmp_path):
    given = steps(200, seed=1)
    fit(replace(steps(300, seed=0), validation=given), quick(folds=3)).save(tmp_path)
    predictor = Predictor.load(tmp_path, "cpu")
    rows = predictor.encoder.encode(given)
    assert predictor.model.axis.trees > 3
    by_fours = torch.cat([predictor.outputs(x) for x in rows.x.split(4)])
    for outputs in (predictor.outputs(rows.x), predictor.model(rows.x), by_fours):
        assert (outputs - rows.y).square().mean().item() == pytest.approx(least_error(predictor), rel=1e-4)


def test_residual_trees_teach_the_model_what_its_members_held_out(monkeypatch):
    options, test = quick(folds=2, validation=0.5, grown_trees=60, epochs=2), steps(1000, seed=1)
    taught = fit(steps(200, seed=0), options)
    monkeypatch.setattr(ForestRecipe, "residual_share", 0.0)
    plain = fit(steps(200, seed=0), options)
    assert taught.history == plain.history
    errors = [np.square(each.predict(test.inputs) - test.targets).mean() for each in (taught, plain)]
    assert errors[0] < 0.97 * errors[1]


@pytest.mark.parametrize("rows", [2, 20])
def test_the_oblique_members_follow_their_forests_gate(rows):
    torch.manual_seed(0)
    forests = TableForests(3, 1, members=1, numbers=3, trees=4, depth=2, ramps=2, noise=0)
    forests.forest.gate, x = "hard", torch.randn(rows, 3)
    torch.testing.assert_close(forests.mean(x), forests.forest(x))


def test_no_fold_learns_the_rows_that_it_holds_out_or_their_copies():
    random = np.random.default_rng(0)
    noise = Dataset(random.normal(size=(150, 10)), random.normal(size=150), regression=True)
    predictor = fit(noise.take(np.tile(np.arange(150), 3)), quick(folds=5, grown_trees=50, epochs=4))
    assert predictor.history[-1]["loss"] < 0.7
    assert least_error(predictor) > 0.9


def test_a_folds_rates_hold_no_target_of_the_rows_that_it_holds_out():
    random = np.random.default_rng(0)
    shops, folds = random.integers(0, 80, 800), torch.arange(800) % 2
    dataset = Dataset(
        pd.DataFrame({"shop": shops.astype(str)}), shops % 2 + random.normal(0, 0.1, 800), regression=True
    )
    shuffled = dataset.targets.copy()
    random.shuffle(shuffled[::2])
    encoder = fitting.fit_encoder(dataset, quick())
    first, second = (
        encoder.for_each_fold(each, replace(encoder.encode(each, training=True), folds=folds), 2).x
        for each in (dataset, replace(dataset, targets=shuffled))
    )
    torch.testing.assert_close(first[:, 0], second[:, 0])
    assert (first[:, 1] - second[:, 1]).abs().max() > 0.5
    assert np.abs(fit(dataset, quick(grown_trees=60)).predict(dataset.inputs) - shops % 2).mean() < 0.15


@pytest.mark.parametrize("rows", [2, 3, 12, 55])
def test_tiny_tables(rows):
    x = np.arange(float(rows))[:, None]
    predictor = fit(Dataset(x, x[:, 0] >= rows / 2), ForestOptions(trees=4, folds=2))
    assert predictor.predict(x[[0, -1]]).argmax(axis=1).tolist() == [0, 1]


def test_many_classes_and_one_with_a_single_row():
    random = np.random.default_rng(0)
    labels = np.r_[np.arange(600) % 20, 20]
    x = random.normal(size=(21, 6))[labels] + 0.1 * random.normal(size=(601, 6))
    predictor = fit(Dataset(x, labels), quick(learning_rate=1e-9, epochs=1, grown_trees=30))  # boosting alone
    assert (predictor.predict(x).argmax(axis=1) == labels).mean() > 0.95


def test_a_table_of_categories_alone():
    dataset = flats_dataset(regression=True)
    cities = replace(dataset, inputs=dataset.inputs[["city"]])
    expected = cities.inputs["city"].map(cities.inputs.assign(y=cities.targets).groupby("city")["y"].mean())
    np.testing.assert_allclose(fit(cities, quick()).predict(cities.inputs), expected, rtol=0.08)


def test_oblique_trees_that_overfit_stop_unless_there_is_no_patience():
    random = np.random.default_rng(0)
    noise = Dataset(random.normal(size=(200, 30)), random.normal(size=200), regression=True)
    stopped, whole = (fit(noise, quick(epochs=12, patience=patience, grown_trees=0)).history for patience in (12, 0))
    assert len(stopped) < len(whole) == 12
    assert stopped == whole[: len(stopped)]
    assert min(entry["validation_error"] for entry in stopped) == min(entry["validation_error"] for entry in whole)


def test_the_mix_finds_the_parts_shares():
    torch.manual_seed(0)
    y, first, second = torch.randn(3, 4000, 1)
    rows, start = Rows(y, 10 * y + 1, torch.ones(4000), y.device), torch.ones(1)
    mix = fit_mix([rows.y + first, rows.y + 2 * second], start, rows, SquaredError(1))
    assert mix.weights == pytest.approx([0.8, 0.2], abs=0.02)


def chosen(rows, **given):
    options = ForestRecipe(ForestOptions(**given), Task("table", (10,), 1, rows, regression=True)).options
    return options.folds, options.validation


def test_folds_and_the_share_held_out_follow_each_other():
    assert [chosen(rows) for rows in (20, 1000, 10**6)] == [(5, 0), (5, 0.2), (1, 0.02)]
    assert [chosen(1000, validation=share) for share in (0, 0.1, 0.3, 0.9)] == [(5, 0), (5, 0.1), (3, 0.3), (1, 0.9)]
    assert [chosen(1000, folds=folds) for folds in (1, 2, 10)] == [(1, 0.2), (2, 0.2), (10, 0.1)]
    with pytest.raises(ValueError, match=r"5 folds cannot each hold out 0\.3"):
        chosen(1000, folds=5, validation=0.3)


def test_residual_trees_start_from_outputs_that_hold_the_medians_correction(monkeypatch):
    boosters, untuned_trees = [], Booster.untuned_trees
    monkeypatch.setattr(Booster, "untuned_trees", lambda *given: boosters.append(given[0]) or untuned_trees(*given))
    fit(replace(steps(101, seed=0), loss="absolute_error"), quick(folds=2, validation=0.5, grown_trees=9, epochs=1))
    residuals = boosters[0].y - boosters[0].start
    assert abs(boosters[0].objective.start(residuals, torch.ones(len(residuals)))) < 1e-6
