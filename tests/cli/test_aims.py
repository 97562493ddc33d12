"""The command's losses, weights, scores, several targets and explanations."""

import io
import json
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from neuroforest.cli import main
from neuroforest.cli.aims import with_aims
from neuroforest.cli.train import _parse
from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.training.predictor import Predictor
from tests.training.samples import flats, quick_flags, stripes


def with_labels(table):
    return table.assign(large=(table["size"] > 70).astype(int), swiss=(table["city"] == "Zürich").astype(int))


TRAIN, TEST = with_labels(flats()), with_labels(flats(100, seed=1))


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Trains on the flats' size, age and city, and gives the metrics on other flats."""
    monkeypatch.chdir(tmp_path)

    def train(targets, *flags, draw=False, status=0):
        if not draw:
            monkeypatch.setattr("neuroforest.reports.pictures.save_pictures", lambda *_: [])
        for name, table in (("train", TRAIN), ("test", TEST)):
            table[list(dict.fromkeys(["size", "age", "city", *targets]))].to_csv(f"{name}.csv", index=False)
        named = [word for target in targets for word in ("--target", target)]
        assert (
            main(["train", "train.csv", "--test", "test.csv", "--out", "m", *quick_flags(), *named, *flags]) == status
        )
        return None if status else json.loads((tmp_path / "m/metrics.json").read_text())

    return train


@pytest.fixture
def predict(capsys):
    def predict(*flags):
        capsys.readouterr()
        assert main(["predict", "m", "test.csv", *flags]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    return predict


def assert_adds_up(output, ending):
    shares = output[[f"share {name}{ending}" for name in ("size", "age", "city") if f"share {name}{ending}" in output]]
    total = shares.sum(axis=1) + output[f"baseline{ending}"]
    np.testing.assert_allclose(total, output[f"raw{ending}"], rtol=1e-5, atol=1e-4)


def test_two_classes_get_auc_importances_and_explanations(train, predict):
    found = train(["label"], "--scoring", "neg_brier_score", "--eval-set", "test.csv", "--class-weight", "dear=2")
    output, predictor = predict("--probabilities", "--explain"), Predictor.load("m")
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(TEST["label"], predictor.predict(TEST)[:, 1]))
    assert found["neg_brier_score"] == pytest.approx(max(-e["validation_error"] for e in predictor.history), rel=1e-4)
    assert found["importances"] == pytest.approx(dict(zip(["size", "age", "city"], predictor.importances)))
    assert min(found["importances"], key=found["importances"].get) == "age"
    assert_adds_up(output, " for dear")
    np.testing.assert_allclose(1 / (1 + np.exp(-output["raw for dear"])), output["probability dear"], atol=1e-5)


def test_more_classes_get_the_mean_auc_and_shares_for_each(train, predict):
    found = train(["city"], "--class-weight", "balanced")
    expected = metrics.roc_auc_score(TEST["city"], Predictor.load("m").predict(TEST), multi_class="ovr")
    assert found["auc"] == pytest.approx(expected)
    output = predict("--explain")
    for city in found["classes"]:
        assert_adds_up(output, f" for {city}")


def test_a_class_weight_moves_the_predictions(train, predict):
    train(["swiss"], "--drop", "city", "--class-weight", "1=20")
    assert predict()["prediction"].all()


@pytest.mark.parametrize(
    ("flags", "name", "metric"),
    [
        (["--quantile", "0.8"], "pinball_loss", lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.8)),
        (["--loss", "poisson"], "poisson_deviance", metrics.mean_poisson_deviance),
        (["--loss", "absolute_error"], "mae", metrics.mean_absolute_error),
    ],
)
def test_each_loss_has_its_metric(train, predict, flags, name, metric):
    assert train(["price"], *flags)[name] == pytest.approx(metric(TEST["price"], predict()["prediction"]), rel=1e-5)


def test_several_targets(train, predict):
    found = train(["price", "large"], draw=True)
    output = predict("--explain", "--keep", "city")
    scores = [metrics.r2_score(TEST[name], output[f"prediction {name}"]) for name in ("price", "large")]
    assert [own["r2"] for own in found["by_target"].values()] == pytest.approx(scores, rel=1e-5)
    assert found["r2"] == pytest.approx(np.mean(scores), rel=1e-5) and min(scores) > 0.7
    assert_adds_up(output, " for price")


def test_several_labels(train, predict):
    found = train(["large", "swiss"], draw=True)
    output = predict("--probabilities")
    assert list(output) == ["prediction large", "prediction swiss", "probability large", "probability swiss"]
    assert output["prediction swiss"].dtype == int
    assert found["accuracy"] == pytest.approx((output.to_numpy()[:, :2] == TEST[["large", "swiss"]]).to_numpy().mean())
    assert found["auc"] > 0.95


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("price", ["--loss", "poisson", "--quantile", "0.5"], "--quantile is for --loss quantile"),
        ("price", ["--loss", "poisson", "--class-weight", "balanced"], "--class-weight is for classification"),
        ("label", ["--class-weight", "daer=2"], "none of the classes"),
        ("label", ["--class-weight", "balanced", "--class-weight", "dear=2"], "goes with no other"),
        ("label", ["--scoring", "auc"], "nearest are roc_auc"),
        ("label", ["--eval-set", "digits"], "must be a table file"),
    ],
)
def test_a_bad_request_is_named(train, capsys, target, flags, message):
    train([target], *flags, status=1)
    assert message in capsys.readouterr().err


def test_images_take_an_eval_set_and_give_a_grid_of_importances_but_no_explanations(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("neuroforest.reports.pictures.save_pictures", lambda *_: [])
    for name, images in (("train", stripes()), ("later", stripes(30, seed=1))):
        np.savez(name, x=images.inputs, y=images.targets)
    flags = ["--eval-set", "later.npz", "--class-weight", "1=2", *quick_flags("ndt")]
    assert main(["train", "train.npz", "--out", "m", *flags]) == 0
    assert "30 to choose the epoch" in capsys.readouterr().out
    assert np.shape(json.loads((tmp_path / "m/metrics.json").read_text())["importances"]) == (8, 8)
    assert main(["predict", "m", "later.npz", "--explain"]) == 1
    assert "signals or images" in capsys.readouterr().err


def with_eval_set(data, eval_set):
    options, args = ReadOptions(), Namespace(loss=None, quantile=None, eval_set=eval_set)
    return with_aims(read_dataset(data, options), args, options)


def test_an_eval_set_of_arrays_is_read_as_a_test_file_is(tmp_path):
    path, first, second = tmp_path / "both.npz", stripes(), stripes(30, seed=1)
    np.savez(path, x_train=first.inputs, y_train=first.targets, x_test=second.inputs, y_test=second.targets)
    for later in (read_dataset(path, test=path).test, with_eval_set(path, path).validation):
        np.testing.assert_array_equal(later.inputs, second.inputs)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((3, 5)), [0.5, 1.5, 2.5], r"later.npz has rows of shape \[5\], and the training rows \[4\]"),
        (np.zeros((3, 4)), ["a", "b", "c"], "the targets of .*later.npz are text"),
        (np.zeros((3, 4)), [0.5, np.nan, 2.5], "the targets of .*later.npz hold NaN"),
    ],
)
def test_the_later_file_of_arrays_is_named_when_it_is_at_fault(tmp_path, x, y, message):
    first, later = tmp_path / "first.npz", tmp_path / "later.npz"
    np.savez(first, x=np.eye(4), y=[0.5, 1.5, 2.5, 3.5])
    np.savez(later, x=x, y=y)
    with pytest.raises(ValueError, match=message):
        read_dataset(first, test=later)
    with pytest.raises(ValueError, match=message):
        with_eval_set(first, later)


def test_numbers_may_have_exponents():
    args = _parse(["digits", "--quantile", "5e-2", "--class-weight", "a=1e3", "--test-size", "1e3"])
    assert (args.quantile, args.class_weight, args.test_size) == (0.05, [("a", 1000)], 1000)


@pytest.mark.parametrize("flag", ["--quantile=", "--class-weight=a=", "--test-size="])
@pytest.mark.parametrize("number", ["nan", "inf", "-1", "", "1e999"])
def test_what_is_no_number_is_refused(flag, number, capsys):
    with pytest.raises(SystemExit):
        _parse(["digits", flag + number])
    assert "must be" in capsys.readouterr().err
