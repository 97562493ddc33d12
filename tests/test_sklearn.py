import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from neuroforest.cli import main
from neuroforest.sklearn import GrCANClassifier, NDTClassifier, NeuralForestClassifier, NeuralForestRegressor
from neuroforest.training.predictor import Predictor
from tests.training.samples import QUICK, flats, stripes

CLASSIFIERS = [
    NeuralForestClassifier(**QUICK["forest"], random_state=0, device="cpu"),
    NDTClassifier(**QUICK["ndt"], random_state=0, device="cpu"),
    GrCANClassifier(**QUICK["grcan"], random_state=0, device="cpu"),
]
REGRESSOR = NeuralForestRegressor(**QUICK["forest"], random_state=0, device="cpu")
TRAIN, TEST = flats(), flats(100, seed=1)
INPUTS = ["size", "age", "city"]


@parametrize_with_checks([*CLASSIFIERS, REGRESSOR])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)
def test_text_gaps_and_images(classifier):
    fitted = clone(classifier).fit(TRAIN[INPUTS], TRAIN["label"])
    assert pickle.loads(pickle.dumps(fitted)).score(TEST[INPUTS], TEST["label"]) > 0.9
    images = stripes()
    assert clone(classifier).fit(images.inputs, images.targets).score(images.inputs, images.targets) > 0.9


def test_a_pickle_holds_the_saved_model_and_nothing_of_torch(tmp_path):
    fitted = clone(REGRESSOR).fit(TRAIN[INPUTS], TRAIN["price"])
    fitted.predictor_.save(tmp_path)
    pickled = pickle.dumps(fitted)
    assert (tmp_path / "model.safetensors").read_bytes() in pickled
    assert b"torch" not in pickled
    assert b"pandas" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict(TEST[INPUTS]), fitted.predict(TEST[INPUTS]))
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(pickled.replace(b"forest.leaves", b"forest.leafes"))


def test_labels_that_json_cannot_hold_survive_a_pickle():
    days = np.where(TRAIN["label"] == "dear", np.datetime64("2020-01-01T00:00:00"), np.datetime64("2021-01-01"))
    fitted = clone(CLASSIFIERS[0]).fit(TRAIN[INPUTS], days)
    assert (pickle.loads(pickle.dumps(fitted)).predict(TRAIN[INPUTS]) == days).mean() > 0.9


def test_pandas_types_and_lists_give_the_plain_tables_predictions():
    fitted = clone(REGRESSOR).fit(TRAIN[INPUTS], TRAIN["price"])
    expected = fitted.predict(TEST[INPUTS])
    typed = TEST[INPUTS].astype({"size": "Float64", "age": "Int64", "city": "category"})
    np.testing.assert_array_equal(fitted.predict(typed.set_axis(np.arange(100)[::-1])), expected)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(fitted.predict(TEST[INPUTS].to_numpy().tolist()), expected)


@pytest.mark.parametrize("kind", [object, str])
def test_a_mark_among_numbers_is_a_gap_and_a_word_is_refused(kind):
    def marked(mark):
        return TRAIN[INPUTS].assign(price=TRAIN["price"].astype(kind).mask(TRAIN.index == 3, mark))

    plain = TRAIN[INPUTS].assign(price=TRAIN["price"].mask(TRAIN.index == 3))
    fitted = clone(REGRESSOR).fit(marked("?"), TRAIN["price"])
    assert fitted.predictor_.encoder.inputs.columns[-1].flags_missing
    np.testing.assert_array_equal(fitted.predict(marked("?")), fitted.predict(plain))
    with pytest.raises(ValueError, match="'price' holds numbers or dates, but also 'unk'"):
        clone(REGRESSOR).fit(marked("unk"), TRAIN["price"])


def test_polars_gives_the_predictions_of_pandas():
    polars = pytest.importorskip("polars")
    table = TRAIN[INPUTS].assign(sold=pd.to_datetime(TRAIN["price"].round(), unit="D"), lift=TRAIN["size"] > 50)
    other = polars.from_pandas(table).cast({"sold": polars.Date, "city": polars.Categorical})
    fitted = clone(REGRESSOR).fit(table, TRAIN["price"])
    expected = fitted.predict(table)
    np.testing.assert_array_equal(fitted.predict(other), expected)
    for frame in (other, other.lazy().select(other.columns[::-1])):
        np.testing.assert_array_equal(fitted.predictor_.predict(frame), expected)
    assert clone(REGRESSOR).fit(other, TRAIN["price"]).score(table, TRAIN["price"]) > 0.9


def test_numbered_columns_keep_their_names_in_a_saved_model(tmp_path):
    table = TRAIN[["label", *INPUTS]].set_axis(range(4), axis=1)
    fitted = clone(REGRESSOR).fit(table[[1, 2, 3]], TRAIN["price"])
    fitted.predictor_.save(tmp_path)
    for rows in (table, table[[1, 2, 3]], table[[1, 2, 3]].to_numpy()):
        np.testing.assert_array_equal(Predictor.load(tmp_path, "cpu").predict(rows), fitted.predict(table[[1, 2, 3]]))


def test_a_sparse_matrix_gives_the_dense_ones_model():
    x = TRAIN[["size", "age"]].fillna(0).to_numpy()
    dense, other = (clone(REGRESSOR).fit(each, TRAIN["price"]) for each in (x, sparse.csc_matrix(x)))
    np.testing.assert_array_equal(other.predict(sparse.coo_array(x)), dense.predict(x))


def test_time_stamps_give_hour_weekday_and_season():
    stamps = pd.date_range("2021-01-01", periods=24 * 800, freq="h").to_series().sample(3000, random_state=0).dt
    load = (
        2 * stamps.hour.between(8, 17) + 1.5 * (stamps.day_of_week >= 5) + np.cos(2 * np.pi * stamps.day_of_year / 365)
    )
    table, later = load.index.to_frame(name="time"), load.index.year == 2023
    model = NeuralForestRegressor(trees=16, depth=4, epochs=40, random_state=0).fit(table[~later], load[~later])
    assert model.score(table[later], load[later]) > 0.9


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), clone(REGRESSOR))
    search = GridSearchCV(pipeline, {"neuralforestregressor__learning_rate": np.array([1e-5, 0.4])}, cv=2)
    assert search.fit(TRAIN[["size", "age"]], TRAIN["price"]).best_index_ == 1


def test_probabilities_follow_classes_when_a_class_has_no_weight():
    x = np.tile([[0.0], [1.0], [2.0]], (40, 1))
    y = np.tile(["10", "9", "2"], 40)
    fitted = clone(CLASSIFIERS[0]).fit(x, y, sample_weight=np.where(y == "2", 0, 0.5))
    assert fitted.predict(x[:2]).tolist() == ["10", "9"]
    assert not fitted.predict_proba(x)[:, list(fitted.classes_).index("2")].any()


def test_a_bad_parameter_is_named():
    with pytest.raises(ValueError, match="trees must be a whole number of at least 1"):
        NeuralForestClassifier(trees=2.5).fit(TRAIN[INPUTS], TRAIN["label"])


def test_the_command_line_reads_a_fitted_estimator(tmp_path, capsys):
    fitted = clone(CLASSIFIERS[0]).fit(TRAIN[INPUTS], TRAIN["label"])
    fitted.predictor_.save(tmp_path)
    TEST.to_csv(tmp_path / "test.csv", index=False)
    assert main(["predict", str(tmp_path), str(tmp_path / "test.csv")]) == 0
    assert capsys.readouterr().out.split()[1:] == fitted.predict(TEST[INPUTS]).tolist()
