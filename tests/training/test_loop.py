from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from neuroforest.models.table_forest import LearnedWarp
from neuroforest.training import fit as fitting
from neuroforest.training.data import Dataset
from neuroforest.training.loop import best_epoch
from neuroforest.training.metrics import classification_metrics
from neuroforest.training.pictures.importance import permutation_importance
from neuroforest.training.processes import Processes
from neuroforest.training.run import train
from neuroforest.training.splits import split
from tests.training.samples import QUICK, flats_dataset, quick, stripes

fit = partial(fitting.fit, processes=Processes.alone("cpu"))  # where runs repeat bit for bit


def assert_same_weights(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("model", QUICK)
@pytest.mark.parametrize("dataset", [flats_dataset(), stripes()], ids=["table", "images"])
def test_every_model_learns(model, dataset):
    _, metrics = train(dataset, quick(model))
    assert metrics["accuracy"] > 0.9


def test_regression_is_in_the_targets_units():
    _, metrics = train(flats_dataset(regression=True), quick(epochs=20, weight_decay=0.0))
    assert metrics["r2"] > 0.9
    assert 50 < metrics["rmse"] < 350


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


def test_test_labels_that_training_never_saw_are_reported_and_not_scored():
    test = flats_dataset(50, seed=1)
    labels = np.array([f"{label}." for label in test.targets[:45]] + ["free"] * 5, object)
    _, metrics = train(replace(flats_dataset(), test=replace(test, targets=labels)), quick())
    assert metrics["matched_test_labels"] == {"cheap.": "cheap", "dear.": "dear"}
    assert metrics["unknown_test_labels"] == {"free": 5}
    assert metrics["test_rows"] == 45
    assert metrics["accuracy"] > 0.9


def test_metrics_equal_scikit_learns():
    random = np.random.default_rng(0)
    probabilities, y = random.dirichlet([1, 1, 1, 1, 1e-3], 60), random.integers(0, 3, 60)
    ours, predicted = classification_metrics(probabilities, y), probabilities.argmax(axis=1)
    *theirs, _ = reference.precision_recall_fscore_support(y, predicted, average="macro", zero_division=0)
    assert [ours["precision"], ours["recall"], ours["f1"]] == pytest.approx(theirs)
    assert ours["log_loss"] == pytest.approx(reference.log_loss(y, probabilities, labels=range(5)))
    assert ours["confusion"] == reference.confusion_matrix(y, predicted, labels=range(5)).tolist()


def test_importance_finds_the_columns_that_matter():
    predictor = fit(flats_dataset(), quick())
    size, age, city = permutation_importance(predictor, predictor.encoder.encode(flats_dataset(seed=1)))
    assert min(size, city) > 5 * abs(age)


def test_the_warp_starts_as_the_identity_and_adds_centred_ramps():
    x = torch.tensor([[0.0, 5], [1, 5], [1, 5], [3, 5]])
    warp = LearnedWarp(2, ramps=4)
    warp.initialize_from(x)
    assert warp(x).equal(x)
    torch.nn.init.ones_(warp.heights)
    torch.testing.assert_close(warp(x) - x, torch.tensor([[-1.0, 0], [0, 0], [0, 0], [1, 0]]))
