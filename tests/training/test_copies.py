from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from neuroforest.sklearn import NeuralForestClassifier
from neuroforest.training.copies import has_copy_in
from neuroforest.training.data import Dataset, take_rows
from neuroforest.training.fit import fit
from neuroforest.training.holdout import split
from tests.training.samples import quick

ROWS = 200


def originals(kind):
    random = np.random.default_rng(0)
    words = pd.DataFrame(random.choice(list("abcde"), (ROWS, 10)))
    return {
        "numbers": pd.DataFrame(random.normal(size=(ROWS, 4))).mask(np.eye(ROWS, 4, dtype=bool)),
        "one number": random.normal(size=(ROWS, 1)),
        "flags": random.integers(0, 2, (ROWS, 30)),
        "categories": words.astype("category"),
        "named categories": words.assign(name=[f"n{row}" for row in range(ROWS)]),
        "signals": random.normal(size=(ROWS, 2, 8)),
        "images": random.integers(0, 256, (ROWS, 1, 4, 4), dtype=np.uint8),
    }[kind]


def repeated(inputs, times=3):
    """Each row `times` times, shuffled, with a random label; and which row each one is."""
    random = np.random.default_rng(1)
    source = random.permutation(np.repeat(np.arange(len(inputs)), times))
    return Dataset(take_rows(inputs, source), random.integers(0, 2, len(inputs))[source]), source


@pytest.mark.parametrize("times", [3, 30])
@pytest.mark.parametrize(
    "kind", ["numbers", "one number", "flags", "categories", "named categories", "signals", "images"]
)
def test_copies_stay_on_one_side(kind, times):
    dataset, source = repeated(originals(kind), times)
    kept, held = split(dataset, 0.2, seed=0)
    assert not set(source[kept]) & set(source[held])
    assert len(held) == len(dataset) // 5
    found = has_copy_in(dataset.inputs, dataset.take(kept).inputs)
    assert np.flatnonzero(found).tolist() == kept.tolist()


def test_copies_may_differ_in_a_serial_text_the_sign_of_zero_and_the_target():
    dataset, source = repeated(originals("numbers"))
    rows = np.arange(len(dataset))
    inputs = dataset.inputs.assign(serial=[f"s{row}" for row in rows], zero=np.where(rows % 2, 0.0, -0.0))
    kept, held = split(Dataset(inputs, rows / 7, regression=True), 0.2, seed=0)
    assert not set(source[kept]) & set(source[held])


@pytest.mark.parametrize("kind", ["two flags", "uneven cities", "cities and countries", "three categories"])
def test_a_table_that_repeats_by_nature_is_split_by_rows(kind):
    random = np.random.default_rng(0)
    city = random.geometric(0.01, 2000)
    inputs = {
        "two flags": random.integers(0, 2, (2000, 2)),
        "uneven cities": pd.DataFrame({"city": city}).astype(str),
        "cities and countries": pd.DataFrame({"city": city, "country": city % 20}).astype("category"),
        "three categories": pd.DataFrame(random.choice(list("abcde"), (2000, 3))),
    }[kind]
    dataset = Dataset(inputs, city % 2)
    unique = replace(dataset, inputs=np.arange(2000.0)[:, None])
    assert split(dataset, 0.2, seed=0)[1].tolist() == split(unique, 0.2, seed=0)[1].tolist()


@pytest.mark.parametrize("seed", range(8))
def test_a_very_common_row_and_a_rare_class_stay_in_training(seed):
    inputs = np.concatenate([np.repeat(originals("one number"), 2, axis=0), np.zeros((600, 1))])
    targets = np.arange(1000) // 2 % 2
    targets[1:40:2] = np.arange(2, 22)  # each has one row, a copy of another class's
    kept, held = split(Dataset(inputs, targets), 0.2, seed)
    assert held.max() < 400
    assert 60 <= len(held) <= 80
    assert set(targets[kept]) == set(targets)


def test_groups_that_share_a_copy_are_joined_unless_all_do():
    inputs, groups = originals("one number"), np.arange(ROWS) // 5
    inputs[5::10] = inputs[0::10]
    kept, held = split(Dataset(inputs, groups // 2 % 2, groups=groups), 0.2, seed=0)
    assert not set(groups[kept] // 2) & set(groups[held] // 2)
    inputs[::5] = 0
    kept, held = split(Dataset(inputs, groups % 2, groups=groups), 0.2, seed=0)
    assert len(held) == 40
    assert not set(groups[kept]) & set(groups[held])


def test_neither_validation_rows_nor_category_rates_know_a_copys_label():
    dataset, _ = repeated(originals("named categories").rename(columns=str))
    estimator = NeuralForestClassifier(trees=8, depth=3, epochs=8, random_state=0).fit(dataset.inputs, dataset.targets)
    for predictor in (fit(dataset, quick()), estimator.predictor_):
        assert max(epoch["validation_accuracy"] for epoch in predictor.history) < 0.72
