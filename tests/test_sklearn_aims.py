"""What the estimators can be asked to learn, how they choose their epoch, and how they explain themselves."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import config_context, metrics
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from neuroforest.sklearn import NeuralForestClassifier
from neuroforest.training.predictor import Predictor
from tests.test_sklearn import CLASSIFIERS, INPUTS, REGRESSOR, TEST, TRAIN
from tests.training.samples import stripes

X, LATER = TRAIN[INPUTS], TEST[INPUTS]
CLASSIFIER = CLASSIFIERS[0]
each_classifier = pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)


def having(estimator, **parameters):
    return clone(estimator).set_params(**parameters)


def two_labels(table):
    return pd.DataFrame({"large": table["size"] > 70, "swiss": table["city"] == "Zürich"})


def best_score(fitted):
    return max(-epoch["validation_error"] for epoch in fitted.predictor_.history)


class Spy:
    """A scorer that keeps the rows that it is given."""

    def __init__(self):
        self.seen = []

    def __deepcopy__(self, memo):
        return self

    def __call__(self, estimator, X, y):
        self.seen.append(X)
        return estimator.score(X, y)


@each_classifier
def test_the_eval_set_is_what_is_scored(classifier):
    spy = Spy()
    having(classifier, scoring=spy).fit(X, TRAIN["label"], eval_set=(LATER, TEST["label"]))
    assert spy.seen and all(rows.equals(LATER) for rows in spy.seen)


@pytest.mark.parametrize(
    ("estimator", "target", "scoring"),
    [
        (CLASSIFIER, lambda table: table["label"], "roc_auc"),
        (CLASSIFIER, lambda table: 1 + (table["age"] > 60), "f1"),
        (CLASSIFIER, two_labels, "average_precision"),
        (CLASSIFIERS[1], lambda table: table["city"], "neg_log_loss"),
        (CLASSIFIERS[2], lambda table: table["label"], metrics.make_scorer(metrics.recall_score, pos_label="cheap")),
        (REGRESSOR, lambda table: table["price"], "neg_mean_absolute_error"),
    ],
)
def test_the_model_kept_has_the_best_score_of_any_epoch(estimator, target, scoring):
    fitted = having(estimator, scoring=scoring).fit(X, target(TRAIN), eval_set=[(LATER, target(TEST))])
    assert metrics.get_scorer(scoring)(fitted, LATER, target(TEST)) == pytest.approx(best_score(fitted), rel=1e-4)


def test_a_scorer_may_predict_some_of_its_rows_but_no_others():
    def in_oslo(estimator, X, y):
        return estimator.score(X[X["city"] == "Oslo"], y[X["city"] == "Oslo"])

    def of_large_flats(estimator, X, y):
        return estimator.score(X[X[:, 0] > 60], y[X[:, 0] > 60])

    for scoring, form in ((in_oslo, lambda table: table), (of_large_flats, lambda table: table[["size"]].to_numpy())):
        later = form(LATER), TEST["price"]
        fitted = having(REGRESSOR, scoring=scoring).fit(form(X), TRAIN["price"], eval_set=later)
        assert scoring(fitted, *later) == pytest.approx(best_score(fitted), rel=1e-4)
    with pytest.raises(ValueError, match="only the X that the scorer is given"):
        having(REGRESSOR, scoring=lambda model, X, y: model.score(X.assign(size=0), y)).fit(X, TRAIN["price"])


@each_classifier
def test_a_group_is_held_out_whole(classifier):
    spy, groups = Spy(), pd.Series(np.arange(len(X)) // 10).map("street {}".format)
    having(classifier, scoring=spy).fit(X.assign(street=groups), TRAIN["label"], groups=groups)
    assert spy.seen and all((rows["street"].value_counts() == 10).all() for rows in spy.seen)


@each_classifier
def test_balanced_class_weights_raise_a_rare_class_to_half(classifier):
    rare = np.random.default_rng(0).random(len(X)) < 0.15
    cities = X[["city"]].fillna("")
    plain, balanced = (having(classifier, class_weight=each).fit(cities, rare) for each in (None, "balanced"))
    assert plain.predict_proba(cities)[:, 1].mean() == pytest.approx(0.15, abs=0.08)
    assert balanced.predict_proba(cities)[:, 1].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_quantile_covers_its_level(level):
    random = np.random.default_rng(0)
    x = random.uniform(1, 5, (6000, 2))
    y = x[:, 0] + x[:, 1] * random.exponential(size=len(x))
    fitted = having(REGRESSOR, loss="quantile", quantile=level, epochs=40).fit(x[:3000], y[:3000])
    assert (y[3000:] <= fitted.predict(x[3000:])).mean() == pytest.approx(level, abs=0.03)


def test_the_absolute_error_ignores_outliers():
    spoilt = TRAIN["price"].mask(TRAIN.index % 20 == 0, 1e9)
    assert having(REGRESSOR, loss="absolute_error").fit(X, spoilt).score(LATER, TEST["price"]) > 0.9


def test_poisson_finds_the_rate_of_counts():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (2000, 2))
    rates = np.exp(1 + x[:, 0])
    fitted = having(REGRESSOR, loss="poisson", epochs=40).fit(x, random.poisson(rates))
    assert np.abs(np.log(fitted.predict(x) / rates)).mean() < 0.15


def test_several_targets_keep_their_own_units():
    fitted = clone(REGRESSOR).fit(X, TRAIN[["price", "size"]] * [1000, 0.001])
    scores = metrics.r2_score(TEST[["price", "size"]] * [1000, 0.001], fitted.predict(LATER), multioutput="raw_values")
    assert scores.min() > 0.9


@pytest.mark.parametrize("spell", [lambda y: y, lambda y: y.astype("Int64"), lambda y: np.where(y, "yes", "no")])
def test_several_labels_come_back_as_they_were_spelt(spell):
    fitted = clone(CLASSIFIER).fit(X, spell(two_labels(TRAIN)))
    assert fitted.predict_proba(LATER).shape == (len(LATER), 2)
    assert (fitted.predict(LATER) == np.asarray(spell(two_labels(TEST)))).mean() > 0.9


@pytest.mark.parametrize(
    ("estimator", "y", "arguments", "message"),
    [
        (having(REGRESSOR, loss="huber"), TRAIN["price"], {}, "loss must be one of"),
        (having(REGRESSOR, loss="quantile", quantile=90), TRAIN["price"], {}, "quantile must be above 0 and below 1"),
        (having(REGRESSOR, loss="poisson"), TRAIN["price"] - 2000, {}, "at least 0"),
        (having(REGRESSOR, loss="poisson"), TRAIN["price"] * 0, {}, "some target above 0"),
        (having(REGRESSOR, scoring="roc_auc"), TRAIN["price"], {}, "roc_auc cannot score"),
        (having(CLASSIFIER, scoring="auc"), TRAIN["label"], {}, "nearest are roc_auc"),
        (having(CLASSIFIER, scoring=metrics.f1_score), TRAIN["label"], {}, r"make_scorer\(f1_score\)"),
        (having(CLASSIFIER, scoring="f1", validation=0), TRAIN["label"], {}, "validation must be above 0"),
        (having(CLASSIFIER, class_weight={"daer": 2}), TRAIN["label"], {}, "'daer', which is none of the classes"),
        (having(CLASSIFIER, class_weight={"dear": -1}), TRAIN["label"], {}, "finite and at least 0"),
        (having(CLASSIFIER, class_weight="balanced"), two_labels(TRAIN), {}, "one class for each row"),
        (CLASSIFIER, TRAIN[["label", "city"]], {}, "one has 3 classes"),
        (CLASSIFIERS[1], two_labels(TRAIN), {}, "several labels need the forest"),
        (CLASSIFIER, TRAIN["label"], {"groups": [1, 2]}, "groups must have shape"),
        (CLASSIFIER, TRAIN["label"], {"groups": TRAIN["age"]}, "gap in groups"),
        (CLASSIFIER, TRAIN["label"], {"eval_set": LATER}, "one pair"),
        (CLASSIFIER, TRAIN["label"], {"eval_set": [(LATER, TEST["label"])] * 2}, "one pair"),
        (CLASSIFIER, TRAIN["label"], {"eval_set": (LATER, TEST["city"])}, "occurs in no training row"),
        (CLASSIFIER, TRAIN["label"], {"eval_set": (LATER[["size"]], TEST["label"])}, "eval_set: The feature names"),
        (REGRESSOR, TRAIN["price"], {"eval_set": (LATER, TEST[["price", "size"]])}, "its y has shape"),
    ],
)
def test_a_bad_request_is_named(estimator, y, arguments, message):
    with pytest.raises(ValueError, match=message):
        clone(estimator).fit(X, y, **arguments)


def test_a_search_routes_groups_through_a_pipeline():
    with config_context(enable_metadata_routing=True):
        model = having(CLASSIFIER, class_weight="balanced").set_fit_request(groups=True)
        grid = {"neuralforestclassifier__scoring": [None, "roc_auc"]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=GroupKFold(2), error_score="raise")
        assert search.fit(X[["size"]], X["size"] > 60, groups=np.arange(len(X)) // 5).best_score_ > 0.9


def test_several_labels_can_be_cross_validated():
    probabilities = cross_val_predict(CLASSIFIER, X, two_labels(TRAIN), cv=2, method="predict_proba")
    assert metrics.roc_auc_score(two_labels(TRAIN), probabilities) > 0.9


def test_a_notebook_shows_an_estimator_without_working_out_its_importances():
    fitted = clone(REGRESSOR).fit(X, TRAIN["price"])
    assert fitted._repr_html_() and "importances" not in vars(fitted.predictor_)


def second_class(raw):
    return np.stack([expit(-raw), expit(raw)], axis=1)


@pytest.mark.parametrize(
    ("estimator", "y", "link"),
    [
        *((classifier, TRAIN["label"], second_class) for classifier in CLASSIFIERS),
        *((classifier, TRAIN["city"], lambda raw: softmax(raw, axis=1)) for classifier in CLASSIFIERS),
        (CLASSIFIER, np.where(TRAIN["label"] == "dear", "10", "9"), second_class),
        (CLASSIFIER, two_labels(TRAIN), expit),
        (REGRESSOR, TRAIN["price"], np.asarray),
        (REGRESSOR, TRAIN[["price", "size"]], np.asarray),
        (having(REGRESSOR, loss="poisson"), TRAIN["price"], np.exp),
    ],
)
def test_shares_and_the_baseline_add_up_to_the_prediction(estimator, y, link):
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(X.assign(constant=1), y)))
    later = LATER[:20].assign(constant=2, city=["Bern", None, *LATER["city"][2:20]])
    shares, raw = fitted.explain(later), fitted.predict_raw(later)
    assert shares.shape == (20, 4, *raw.shape[1:]) and not shares[:, 3].any()
    np.testing.assert_allclose(shares.sum(axis=1) + fitted.baseline_, raw, rtol=1e-5, atol=1e-4)
    predictions = getattr(fitted, "predict_proba", fitted.predict)(later)
    np.testing.assert_allclose(link(raw), predictions, rtol=1e-5, atol=1e-6)


def test_shares_and_importances_find_what_makes_a_price():
    fitted = clone(REGRESSOR).fit(X, TRAIN["price"])
    shares = fitted.explain(LATER)
    assert metrics.r2_score(30 * (LATER["size"] - X["size"].mean()), shares[:, 0]) > 0.95
    assert metrics.r2_score(1500 * ((LATER["city"] == "Zürich") - (X["city"] == "Zürich").mean()), shares[:, 2]) > 0.95
    sizes = np.abs(fitted.explain(X)).mean(axis=0)
    np.testing.assert_allclose(fitted.feature_importances_, sizes / sizes.sum(), atol=0.02)
    assert SelectFromModel(fitted, prefit=True).get_support().tolist() == [True, False, True]


def test_only_a_fitted_model_of_a_table_has_importances():
    images = stripes()
    fitted = clone(CLASSIFIER).fit(images.inputs, images.targets)
    assert not hasattr(fitted, "feature_importances_") and not hasattr(NeuralForestClassifier(), "baseline_")
    with pytest.raises(ValueError, match="signals or images"):
        fitted.explain(images.inputs)


@pytest.mark.parametrize(
    "changes", [{"loss": "huber"}, {"quantile": 1.5}, {"target_deviation": [1.0, 2.0]}, {"multilabel": True}], ids=str
)
def test_a_saved_model_with_impossible_aims_is_refused(changes, tmp_path):
    clone(REGRESSOR).fit(X, TRAIN["price"]).predictor_.save(tmp_path)
    saved = json.loads((tmp_path / "model.json").read_bytes())
    for part in (saved["encoder"], saved["task"]):
        part.update({name: value for name, value in changes.items() if name in part})
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="does not describe its model"):
        Predictor.load(tmp_path)


def test_a_model_of_an_earlier_format_says_why_it_has_no_explanations():
    with pytest.raises(ValueError, match="train it again"):
        Predictor.load(Path(__file__).parent / "training/saved/v1-forest-classes").explain(LATER)
