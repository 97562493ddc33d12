from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from neuroforest.training import fit as fitting
from neuroforest.training.data import Dataset
from neuroforest.training.holdout import split
from neuroforest.training.processes import Processes
from neuroforest.training.trainer import best_epoch
from tests.training.samples import QUICK, assert_same_run, flats_dataset, quick

fit = partial(fitting.fit, processes=Processes.alone("cpu"))  # where runs repeat bit for bit


def test_the_seed_alone_decides_and_the_callers_random_state_is_kept():
    before = torch.get_rng_state()
    first = fit(flats_dataset(), quick(epochs=2), seed=1)
    assert torch.get_rng_state().equal(before)
    torch.rand(1)
    with torch.no_grad():
        assert_same_run(first, fit(flats_dataset(), quick(epochs=2), seed=1))
    assert first.history != fit(flats_dataset(), quick(epochs=2), seed=2).history


def test_training_stops_early_and_keeps_the_best_epoch():
    random = np.random.default_rng(0)
    noise = Dataset(random.normal(size=(100, 20)), random.integers(0, 2, 100))
    predictor = fit(noise, quick(epochs=50, patience=4, validation=0.3, folds=1, weight_decay=0.0))
    errors = [entry["validation_error"] for entry in predictor.history]
    assert len(errors) == best_epoch(predictor.history) + 4 < 50

    validation = noise.take(split(noise, 0.3, seed=0)[1])
    brier = np.square(predictor.predict(validation.inputs) - np.eye(2)[validation.targets]).sum(axis=1).mean()
    assert brier == pytest.approx(min(errors), rel=1e-5)


@pytest.mark.parametrize("model", QUICK)
def test_weights_settle_a_conflict_between_rows(model):
    dataset = flats_dataset(200)
    opposite = np.where(dataset.targets == "dear", "cheap", "dear")
    both = replace(dataset.take(np.tile(np.arange(200), 2)), targets=np.concatenate([dataset.targets, opposite]))
    predictor = fit(replace(both, weights=np.repeat([0.05, 1.0], 200)), quick(model))
    predicted = np.array(predictor.encoder.classes)[predictor.predict(dataset.inputs).argmax(axis=1)]
    assert (predicted == opposite).mean() > 0.85


def test_divergence_is_an_error():
    with pytest.raises(ValueError, match="diverged"):
        fit(flats_dataset(regression=True), quick(learning_rate=1e30))
