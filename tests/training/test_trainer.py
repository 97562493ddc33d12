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
from tests.training.samples import QUICK, flats_dataset, quick

fit = partial(fitting.fit, processes=Processes.alone("cpu"))  # where runs repeat bit for bit


def assert_same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


def test_the_seed_alone_decides_and_the_callers_random_state_is_kept():
    before = torch.get_rng_state()
    first = fit(flats_dataset(), quick(epochs=2), seed=1)
    assert torch.get_rng_state().equal(before)
    torch.rand(1)
    with torch.no_grad():
        assert_same_weights(first, fit(flats_dataset(), quick(epochs=2), seed=1))
    assert first.history != fit(flats_dataset(), quick(epochs=2), seed=2).history


def test_training_stops_early_and_keeps_the_best_epoch():
    random = np.random.default_rng(0)
    noise = Dataset(random.normal(size=(100, 20)), random.integers(0, 2, 100))
    predictor = fit(noise, quick(epochs=50, patience=4, validation=0.3, weight_decay=0.0))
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


@pytest.mark.parametrize("model", QUICK)
def test_a_resumed_run_equals_an_unbroken_one(model, tmp_path, monkeypatch):
    dataset, options, checkpoint = flats_dataset(), quick(model, epochs=4, validation=0.2), tmp_path / "state"
    saved_epochs, save = [], fitting.save_checkpoint

    def save_then_interrupt(path, trainer, identity):
        save(path, trainer, identity)
        saved_epochs.append(trainer.epochs_done)
        if trainer.epochs_done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "save_checkpoint", save_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(dataset, options, checkpoint=checkpoint)
    with pytest.raises(ValueError, match="started with epochs 4, not 5"):
        fit(dataset, replace(options, epochs=5), checkpoint=checkpoint)
    with pytest.raises(ValueError, match="started with other data"):
        fit(flats_dataset(seed=1), options, checkpoint=checkpoint)
    resumed, unbroken = fit(dataset, options, checkpoint=checkpoint), fit(dataset, options)
    assert saved_epochs == [1, 2, 3, 4]
    assert resumed.history == unbroken.history
    assert_same_weights(resumed, unbroken)


def test_divergence_is_an_error():
    with pytest.raises(ValueError, match="diverged"):
        fit(flats_dataset(regression=True), quick(learning_rate=1e30))
