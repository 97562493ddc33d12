"""The forest where no row can be held out, and on numbers at the ends of a float's range."""

import numpy as np
import pytest

from neuroforest.sklearn import NeuralForestClassifier, NeuralForestRegressor
from neuroforest.training.data import Dataset
from neuroforest.training.fit import fit
from neuroforest.training.recipes.forest import ForestOptions

X = np.random.default_rng(0).normal(size=(60, 2))
VALUES, LABELS = 2 * X[:, 0] + X[:, 1], (X[:, 0] > 0).astype(int)
SMALL = {"epochs": 2, "trees": 2, "grown_trees": 12}


def regressor(**parameters):
    return NeuralForestRegressor(**SMALL | parameters, random_state=0)


def classifier(**parameters):
    return NeuralForestClassifier(**SMALL | parameters, random_state=0)


def test_with_one_group_the_trees_are_as_few_as_where_nothing_stops_them():
    one_group = regressor(grown_trees=None, folds=1).fit(X, VALUES, groups=np.zeros(len(X)))
    unstopped = regressor(grown_trees=None, folds=1, validation=0).fit(X, VALUES)
    assert one_group.predictor_.recipe.options == unstopped.predictor_.recipe.options
    np.testing.assert_array_equal(one_group.predict(X), unstopped.predict(X))


def test_scoring_is_refused_where_it_would_score_nothing():
    with pytest.raises(ValueError, match="none that counts can be held out"):
        regressor(scoring="r2").fit(X, VALUES, groups=np.zeros(len(X)))


def test_held_out_rows_that_all_weigh_nothing_do_not_judge():
    fitted = classifier(class_weight={0: 0}).fit(X, np.arange(len(X)) == 0)
    assert fitted.predict(X).all()


def test_scoring_of_few_rows_takes_many_folds():
    fitted = classifier(scoring="accuracy", folds=12).fit(X[:36], LABELS[:36])
    assert fitted.predictor_.recipe.options.validation == 1 / 12


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
def test_the_scale_of_targets_and_weights_and_tiny_inputs_change_nothing(scale):
    weights = np.linspace(0.5, 1.5, len(X))
    options = ForestOptions(**SMALL)
    plain = fit(Dataset(X, VALUES, weights, regression=True), options).predict(X)
    inputs = X * min(scale, 1)
    scaled = fit(Dataset(inputs, VALUES * scale, weights * 2.0**1022, regression=True), options).predict(inputs)
    np.testing.assert_allclose(scaled / scale, plain, atol=1e-6)


def test_several_labels_of_any_two_values_have_a_score():
    labels = np.stack([np.where(LABELS, "yes", "no"), np.where(X[:, 1] > 0, "large", "small")], axis=1)
    fitted = classifier().fit(X, labels)
    wrong = fitted.predict(X)
    wrong[:15, 0] = np.where(wrong[:15, 0] == "yes", "no", "yes")
    assert fitted.score(X, wrong) == 0.75
    assert fitted.score(X, wrong, sample_weight=np.arange(len(X)) >= 15) == 1


def test_a_fault_in_the_eval_set_is_said_to_be_there():
    with pytest.raises(ValueError, match="in the eval set, the poisson loss needs"):
        regressor(loss="poisson").fit(X, np.abs(VALUES), eval_set=(X, VALUES))


def test_a_run_is_not_resumed_with_other_groups(tmp_path):
    def run(size):
        dataset = Dataset(X, VALUES, groups=np.arange(len(X)) // size, regression=True)
        fit(dataset, ForestOptions(**SMALL), checkpoint=tmp_path / "checkpoint")

    run(2)
    with pytest.raises(ValueError, match="other data"):
        run(3)


def test_a_quantile_of_forty_rows_is_calibrated():
    coverages = []
    for seed in range(6):
        x, noise = np.hsplit(np.random.default_rng(seed).normal(size=(1040, 6)), [5])
        y = 2 * x[:, 0] + noise[:, 0]
        fitted = NeuralForestRegressor(loss="quantile", quantile=0.9, epochs=10, random_state=0).fit(x[:40], y[:40])
        coverages.append((y[40:] <= fitted.predict(x[40:])).mean())
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.06)


def test_a_class_with_no_weight_has_a_finite_logit_that_means_never():
    labels = np.arange(len(X)) % 3
    fitted = classifier(folds=1).fit(X, labels, sample_weight=labels > 0)
    raw, baseline = fitted.predict_raw(X[:4]), fitted.baseline_
    np.testing.assert_allclose(fitted.explain(X[:4]).sum(axis=1), raw - baseline, atol=1e-5)
    np.testing.assert_allclose(np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True), fitted.predict_proba(X[:4]), 1e-5)
