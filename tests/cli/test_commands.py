import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from neuroforest.backends import backend_for, describe
from neuroforest.cli import TRAIN_EXTRA, main
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import choose_device
from neuroforest.training.recipes import RECIPES
from tests.training.samples import QUICK, flats, quick_flags, stripes

LABELS = {"cheap": "=1+1", "dear": "$\\frac$ 高"}  # a formula; and bad TeX with a letter that the font lacks


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """flats.csv, and a classifier trained on it in model/."""
    folder = tmp_path_factory.mktemp("cli")
    flats().replace(LABELS).drop(columns="price").to_csv(folder / "flats.csv", index_label="id")
    assert main(["train", str(folder / "flats.csv"), "--out", str(folder / "model"), *quick_flags()]) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(*argv, succeeds=True):
        try:
            status = main([str(word) for word in argv])
        except SystemExit as exit:
            status = exit.code
        printed = capsys.readouterr()
        assert (status == 0) == succeeds, printed.err
        return printed.out if succeeds else printed.err

    return run


def as_table(output):
    return pd.read_csv(io.StringIO(output))


def assert_is_a_finished_run(folder, *pictures):
    metrics = json.loads((folder / "metrics.json").read_text())
    names = {f"{name}.png" for name in ("learning-curves", "importance", "tree", *pictures)}
    assert names <= set(metrics["pictures"])
    assert set(os.listdir(folder)) == {"model.json", "model.safetensors", "metrics.json", *metrics["pictures"]}
    assert all(imread(folder / name).std() > 0.02 for name in metrics["pictures"])
    assert metrics["backend"] == backend_for(choose_device(None))
    return metrics


def test_train_fills_the_folder(folder):
    assert assert_is_a_finished_run(folder / "model", "confusion")["accuracy"] > 0.9


def test_predict_matches_columns_by_name_and_writes_no_formula(run, tmp_path):
    table = flats(60, seed=1).assign(note="@home")
    table.loc[0, "city"] = "Atlantis"
    table[["note", "city", "age", "size"]].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    output = as_table(run("predict", "model", tmp_path / "new.csv", "--probabilities", "--keep", "note"))
    expected = Predictor.load("model").predict(table)
    np.testing.assert_allclose(output.filter(like="probability"), expected, atol=1e-5)
    assert output["prediction"].tolist() == [[LABELS["dear"], "'=1+1"][i] for i in expected.argmax(axis=1)]
    assert set(output["note"]) == {"'@home"}


def test_predict_gives_a_line_for_each_row_across_batches(run, tmp_path):
    table = flats(7, seed=1)[["size", "age", "city"]]
    for rows in (0, 1, 70_000):
        table.iloc[np.arange(rows) % 7].to_csv(tmp_path / "new.csv", index=False)
        lines = run("predict", "model", tmp_path / "new.csv", "--keep", "size").splitlines()
        assert len(lines) == 1 + rows
    assert lines[1:] == lines[1:8] * 10_000


def test_regression_on_a_file_with_no_header_replaces_a_classifier(run, folder, tmp_path):
    table = flats()[["price", "size", "age", "city"]]
    table.to_csv(tmp_path / "all.csv", index=False, header=False)
    table.drop(columns="price").to_csv(tmp_path / "inputs.csv", index=False, header=False)
    out = shutil.copytree(folder / "model", tmp_path / "out")
    flags = quick_flags(epochs=20, weight_decay=0)
    printed = run("train", tmp_path / "all.csv", "--target", "0", "--out", out, "--overwrite", *flags)
    for understood in ("240 to learn from", "column '0', regression", "numbers    1, 2", "categories 3 (3)"):
        assert understood in printed
    assert_is_a_finished_run(out, "residuals")
    output = run("predict", out, tmp_path / "inputs.csv")
    assert output == run("predict", out, tmp_path / "all.csv")
    assert (as_table(output)["prediction"] - table["price"]).abs().mean() < 300


@pytest.mark.parametrize("model", QUICK)
def test_every_model_trains_on_images_and_predicts(run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"runs/images-{model}").mkdir(parents=True)
    dataset = stripes()
    np.savez("images.npz", x=dataset.inputs[:, 0], y=dataset.targets)
    run("train", "images.npz", *quick_flags(model))
    assert_is_a_finished_run(tmp_path / f"runs/images-{model}-2", "confusion")
    predicted = as_table(run("predict", f"runs/images-{model}-2", "images.npz"))["prediction"]
    assert (predicted == dataset.targets).mean() > 0.9


def test_a_killed_run_resumes(run, folder, tmp_path):
    argv = ["train", str(folder / "flats.csv"), "--out", str(tmp_path), *quick_flags(epochs=40)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-m", "neuroforest", *argv], env=environment) as process:
        try:
            while process.poll() is None and not (tmp_path / "checkpoint.safetensors").exists():
                time.sleep(0.005)
            process.send_signal(signal.SIGSTOP)
            assert "another run is writing" in run(*argv, "--resume", succeeds=False)
        finally:
            process.kill()
    assert "--resume" in run(*argv, succeeds=False)
    run(*argv, "--resume")
    assert json.loads((tmp_path / "metrics.json").read_text())["epochs"] == 40


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("fly", "invalid choice"),
        ("train nowhere.csv", "does not exist"),
        ("train model", "neither idx"),
        ("train flats.csv --out model", "holds a finished run"),
        ("train flats.csv --out model --resume", "holds a finished run"),
        ("train flats.csv --out flats.csv", "is a file"),
        ("train flats.csv --out flats.csv/below", "Not a directory"),
        ("train flats.csv --target colour", "no such column"),
        ("train flats.csv --target 9", "no such column"),
        ("train flats.csv --task regression", "'label' holds"),
        ("train flats.csv --target size --model ndt", "only classifies"),
        ("train flats.csv --drop size --drop age --drop city", "no column is left"),
        ("train flats.csv --group age", "no group"),
        ("train flats.csv --weight age", "finite weight"),
        ("train flats.csv --numeric city", "'city' holds"),
        ("train flats.csv --test digits", "must be a table"),
        ("train flats.csv --test-size 300", "cannot hold out"),
        ("train flats.csv --target id --task classification", "no row can be held out"),
        ("train flats.csv --trees 99999999999999999999", "too large"),
        ("train flats.csv --test-size -1", "share below 1"),
        ("train flats.csv --depth 17", "from 1 to 16"),
        ("train flats.csv --learning-rate nan", "learning_rate must be"),
        ("train flats.csv --seed -1", "whole number"),
        ("train flats.csv --device cuda:99", "is not there"),
        ("train flats.csv --image-size 0", "must be at least 1"),
        ("train flats.csv --device tpu", "device must be"),
        ("train flats.csv --encoding klingon", "unknown encoding"),
        ("train flats.csv --date-format %Q", "cannot read"),
        ("train flats.csv --kind signal", "takes no signals"),
        ("train flats.csv --model ndt --trees 3", "unrecognized arguments"),
        ("train digits --target 0", "no named columns"),
        ("predict nowhere flats.csv", "no model.json"),
        ("predict model digits", "takes a table"),
        ("predict model flats.csv --skip-rows 1 --header", "lacks the columns 'size'"),
        ("predict model flats.csv --keep colour", "no such column"),
    ],
)
def test_mistakes_get_a_message_and_change_nothing(run, folder, command, message):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")}
    assert message in run(*command.split(), succeeds=False)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*.*")} == before
    assert not list(folder.glob("runs/*"))


@pytest.mark.parametrize("model", RECIPES)
def test_help_lists_the_models_options(run, model):
    assert "--depth" in run("train", "--model", model, "--help")


def test_without_the_train_extra_info_works_and_train_says_what_to_install(run, monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("neuroforest.cli.", "neuroforest.reading", "neuroforest.reports", "neuroforest.training")):
            monkeypatch.delitem(sys.modules, name)
    for name in TRAIN_EXTRA:
        monkeypatch.setitem(sys.modules, name, None)
    assert run("info") == describe() + "\n"
    assert "pip install '.[train]'" in run("train", "digits", succeeds=False)
