"""GrCAN's temperature, and the rows that it is fitted on."""

from dataclasses import replace
from signal import SIGINT

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from neuroforest.sklearn import GrCANClassifier
from neuroforest.training.data import Dataset, Task
from neuroforest.training.fit import fit
from neuroforest.training.recipes.grcan import GrCANOptions, GrCANRecipe
from neuroforest.training.trainer import Trainer
from tests.training.samples import assert_same_run, signalled

TINY = {"preset": "paper", "convolutions": 0, "trees": 2, "depth": 2, "epochs": 1, "batch_size": 100}
OVERFITTING = TINY | {"activation": "relu", "width": 64, "epochs": 40, "learning_rate": 0.02}


def noisy(rows, seed=0):
    """The first of 30 columns gives the label, but for a fifth of the rows."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 30))
    x[:, 0] += np.sign(x[:, 0])
    return Dataset(x, ((x[:, 0] > 0) ^ (random.random(rows) < 0.2)).astype(int))


def losses_of_an_overfitted_model(rows):
    """The log-loss of new rows, and the least that any temperature would give them."""
    training, new = noisy(rows), noisy(3000, seed=1)
    estimator = GrCANClassifier(random_state=0, device="cpu", **OVERFITTING).fit(training.inputs, training.targets)
    assert estimator.score(training.inputs, training.targets) > 0.95 > 0.8 > estimator.score(new.inputs, new.targets)
    scores, y = torch.from_numpy(estimator.predict_proba(new.inputs)).log(), torch.from_numpy(new.targets)
    return F.cross_entropy(scores, y), min(F.cross_entropy(scores * scale, y) for scale in np.logspace(-2, 1, 61))


def test_an_overfitted_model_gets_nearly_the_least_log_loss_on_new_rows():
    loss, least = losses_of_an_overfitted_model(1000)
    assert loss < least + 0.03 < np.log(2)


def test_a_table_too_small_to_spare_rows_is_no_surer_than_its_rows_allow():
    loss, _ = losses_of_an_overfitted_model(100)
    assert loss < 0.4 * np.log(100 + 2)


@pytest.mark.parametrize(("rows", "spared"), [(249, 0), (250, 25), (8000, 400), (60_000, 1000)])
def test_the_slice_is_small(rows, spared):
    task = Task("table", (4,), outputs=2, rows=rows)
    assert GrCANRecipe(GrCANOptions(preset="paper"), task).calibration_share() * rows == pytest.approx(spared)
    assert GrCANRecipe(GrCANOptions(), task).calibration_share() == 0


@pytest.fixture
def sides(monkeypatch):
    """Fits a model, and gives the numbers of the rows that trained it and of those that calibrated it."""
    seen, finish = [], Trainer.finish
    monkeypatch.setattr(Trainer, "finish", lambda trainer: seen.append(trainer.rows) or finish(trainer))
    monkeypatch.setattr(GrCANRecipe, "calibrate", lambda recipe, model, rows: seen.append(rows))

    def sides(dataset, **options):
        predictor = fit(dataset, GrCANOptions(**TINY | options))
        everything = [dataset, *([dataset.validation] if dataset.validation else [])]
        x = torch.cat([predictor.encoder.encode(each).x for each in everything])
        return [np.flatnonzero(np.isin(x[:, 0], rows.x[:, 0].cpu())) for rows in seen[-2:]]

    return sides


def test_groups_stay_whole_and_a_rare_class_stays_in_training(sides):
    dataset = replace(noisy(600), groups=np.arange(600) // 5)
    dataset.targets[:2] = 2
    trained, calibrated = sides(dataset)
    assert (len(trained), len(calibrated)) == (570, 30)
    assert not {*dataset.groups[trained]} & {*dataset.groups[calibrated]}
    assert {0, 1} <= {*trained}


def test_a_third_of_the_rows_is_not_given_up_to_keep_a_group_whole(sides):
    assert [*map(len, sides(replace(noisy(600), groups=np.arange(600) % 3)))] == [600, 600]


def test_validation_rows_serve_and_no_more_are_held_out(sides):
    trained, calibrated = sides(noisy(600), validation=0.2)
    assert (len(trained), len(calibrated), len({*trained, *calibrated})) == (480, 120, 600)
    trained, calibrated = sides(replace(noisy(600), validation=noisy(50, seed=1)))
    assert [*trained, *calibrated] == [*range(650)] and len(calibrated) == 50


def test_the_option_sets_the_share(sides):
    assert [*map(len, sides(noisy(100), calibration=0.3))] == [70, 30]
    assert [*map(len, sides(noisy(600), calibration=0))] == [600, 600]


def test_the_default_preset_is_calibrated_only_if_asked():
    options = GrCANOptions(**TINY | {"preset": "default"})
    assert fit(noisy(300), options).model.forest.temperature == 1
    assert fit(noisy(300), replace(options, calibration=0.1)).model.forest.temperature != 1


def test_weights_count():
    """Rows whose label was flipped weigh next to nothing, so the model may be sure."""
    dataset = noisy(1000)
    weights = np.where(dataset.targets == (dataset.inputs[:, 0] > 0), 1, 1e-4)
    options = GrCANOptions(**OVERFITTING | {"epochs": 3})
    assert fit(replace(dataset, weights=weights), options).predict(dataset.inputs).max(axis=1).mean() > 0.95


def test_a_resumed_run_gets_the_same_temperature_and_keeps_the_last_epoch(tmp_path):
    options, dataset = GrCANOptions(**TINY | {"epochs": 4}), noisy(300)
    with signalled(options, SIGINT, after_epochs=2.5), pytest.raises(KeyboardInterrupt):
        fit(dataset, options, checkpoint=tmp_path / "checkpoint")
    resumed = fit(dataset, options, checkpoint=tmp_path / "checkpoint")
    assert_same_run(resumed, fit(dataset, options))
    assert [*resumed.history[-1]] == ["loss"]
