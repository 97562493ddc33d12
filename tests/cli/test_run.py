from dataclasses import replace

import numpy as np
import pytest

from neuroforest.cli.run import train
from tests.training.samples import QUICK, flats_dataset, quick, stripes


@pytest.mark.parametrize("model", QUICK)
@pytest.mark.parametrize("dataset", [flats_dataset(), stripes()], ids=["table", "images"])
def test_every_model_learns(model, dataset):
    _, metrics = train(dataset, quick(model))
    assert metrics["accuracy"] > 0.9


def test_regression_is_in_the_targets_units():
    _, metrics = train(flats_dataset(regression=True), quick(epochs=20, weight_decay=0.0))
    assert metrics["r2"] > 0.9
    assert 50 < metrics["rmse"] < 350


def test_test_labels_that_training_never_saw_are_reported_and_not_scored():
    test = flats_dataset(50, seed=1)
    labels = np.array([f"{label}." for label in test.targets[:45]] + ["free"] * 5, object)
    _, metrics = train(replace(flats_dataset(), test=replace(test, targets=labels)), quick())
    assert metrics["matched_test_labels"] == {"cheap.": "cheap", "dear.": "dear"}
    assert metrics["unknown_test_labels"] == {"free": 5}
    assert metrics["test_rows"] == 45
    assert metrics["accuracy"] > 0.9
