import json
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris

from benchmarks import grcan_boosting, grcan_paper
from neuroforest.cli import main
from neuroforest.cli.run import train
from neuroforest.training.data import Dataset, Rows, Task
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import Processes
from neuroforest.training.recipes.grcan import GrCANOptions, GrCANRecipe
from neuroforest.training.step import make_step
from tests.training.samples import flats_dataset

SMALL = {"channels": 4, "width": 16, "trees": 4, "depth": 2, "autocast": False}


def peaks(rows=200, length=33):
    """Signals whose class is the position of a peak: rolling or pooling would lose it."""
    y = np.arange(rows) % 2
    noise = np.random.default_rng(0).normal(0, 0.2, (rows, length))
    return noise + 3 * (abs(np.arange(length) - 8 - 16 * y[:, None]) < 3), y


def test_the_command_line_trains_on_signals_and_draws_reconstructions(tmp_path):
    x, y = peaks()
    pd.DataFrame(x).add_prefix("t").assign(label=y).to_csv(tmp_path / "peaks.csv", index=False)
    flags = shlex.split("--model grcan --kind signal --epochs 4 --channels 4 --width 16 --trees 4 --depth 2")
    main(["train", str(tmp_path / "peaks.csv"), "--out", str(tmp_path / "run"), *flags])
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["accuracy"] > 0.95 and metrics["unboosted_accuracy"] > 0.95
    assert (tmp_path / "run" / "reconstructions.png").stat().st_size > 0

    predictor = Predictor.load(tmp_path / "run", "cpu")
    assert not predictor.recipe.options.shift and not predictor.recipe.options.global_pool
    assert (predictor.predict(pd.DataFrame(x).add_prefix("t")).argmax(1) == y).mean() > 0.95


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_each_preset_learns_left_from_right_with_sharp_probabilities(preset):
    y = np.arange(200) % 2
    images = np.random.default_rng(0).random((200, 3, 6, 7))
    images[np.arange(200), :, :, 6 * y] += 3
    _, metrics = train(Dataset(images, y), GrCANOptions(preset=preset, epochs=12, **SMALL))
    assert metrics["accuracy"] > 0.95
    assert metrics["log_loss"] < 0.15


def test_the_papers_order_steps_network_and_splits_then_leaves_then_each_module():
    options = GrCANOptions(preset="paper", update="sequential", boost_modules=2, **SMALL)
    recipe = GrCANRecipe(options, Task("table", (5,), outputs=3, rows=8))
    model = recipe.build()
    last = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    changes = []

    def record(model, optimizer):
        changes.append({name for name, now in model.named_parameters() if not torch.equal(now, last[name])})
        last.update({name: parameter.clone() for name, parameter in model.named_parameters()})

    recipe.after_step = record
    step = make_step(recipe, model, recipe.optimizers(model), Processes.alone("cpu"))
    for _ in range(2):  # a head's splits have no gradient until its leaves have moved
        step(Rows(torch.randn(8, 5), torch.arange(8) % 3, torch.ones(8), torch.device("cpu")))
    later = [{"forest.base.leaves"}, *({f"forest.heads.{m}.weight", f"forest.heads.{m}.leaves"} for m in range(2))]
    assert changes[4:] == [set(last).difference(*later), *later]


def test_tables_get_no_autoencoder_by_default_and_refuse_augmentation():
    task = Task("table", (4,), outputs=3, rows=120)
    model = GrCANRecipe(GrCANOptions(), task).build()
    assert model.decoder is None and len(model.encoder) == 0
    with pytest.raises(ValueError, match="table"):
        GrCANRecipe(GrCANOptions(flip=True), task)


@pytest.fixture
def folder(tmp_path):
    iris = load_iris(as_frame=True).frame
    iris.assign(target="kind" + iris.target.astype(str)).to_csv(tmp_path / "iris.data", header=False, index=False)
    return tmp_path


def test_the_script_prints_the_table_and_keeps_finished_runs(folder, capsys, monkeypatch):
    argv = [str(folder), "--results", str(folder / "runs"), *shlex.split("--data iris --runs 2 --set epochs=6")]
    grcan_paper.main(argv)
    table = capsys.readouterr().out
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[4:]]
    assert [row[:4] for row in cells] == [["iris", model, "6", "2"] for model in ("paper", "default", "linear")]
    assert all(float(row[6].split()[0]) > 60 for row in cells)
    monkeypatch.delattr(grcan_paper, "run")
    grcan_paper.main(argv)
    assert capsys.readouterr().out == table


def test_a_sweep_never_sees_the_test_rows(folder, monkeypatch):
    calls = []

    def spy(dataset, options, **settings):
        calls.append((len(dataset), options.depth, settings["test_size"]))
        return train(dataset, options, **settings)

    monkeypatch.setattr(grcan_paper, "train", spy)
    grcan_paper.main(
        [str(folder), *shlex.split("--data iris --models paper --runs 1 --set epochs=1 --sweep depth=1,2")]
    )
    assert calls == [(120, 1, 1 / 8), (120, 2, 1 / 8)]


def test_the_script_groups_eeg_chunks_by_recording(tmp_path):
    (tmp_path / "epileptic-seizure").mkdir()
    table = pd.DataFrame({"X1": [3, 1, 4, 1], "X2": [5, 9, 2, 6], "y": [1, 2, 1, 2]})
    table.set_axis(["X1.V1.7", "X1.V1", "X2.V1.7", "X9.V1"]).to_csv(tmp_path / "epileptic-seizure" / "data.csv")
    dataset = grcan_paper.read(tmp_path, "epileptic-by-recording")
    assert list(dataset.groups) == ["V1.7", "V1", "V1.7", "V1"]
    assert list(dataset.inputs) == ["X1", "X2"]


def test_the_study_chooses_rho_on_validation_rows_and_gives_the_rival_as_many_trees():
    tested = []

    def fake_train(settings, recipe, rows, seed):
        if rows == "test":
            tested.append((settings["trees"], settings["boost_modules"], settings.get("rho")))
        loss = abs(settings.get("rho", 0) - 4)
        return {"accuracy": 0.9, "log_loss": loss, "unboosted_accuracy": 0.8, "unboosted_log_loss": 1}

    rho, cells = grcan_boosting.compare(fake_train, grcan_boosting.Design({"trees": 2}, heads=4), runs=1)
    assert (rho, tested) == (4, [(2, 4, 4), (10, 0, None)])
    assert cells == ["80.00 (1.000)", "90.00 (0.000)", "80.00 (1.000)"]


def test_the_study_prints_each_design_and_its_heads_learn(monkeypatch, capsys):
    monkeypatch.setattr(grcan_boosting, "read", lambda folder, name: flats_dataset(100))
    monkeypatch.setattr(grcan_boosting, "RHOS", (16,))
    grcan_boosting.main(["folder", "--data", "letter", "--tiny"])
    rows = [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[1] for row in rows] == list(grcan_boosting.STUDIES["letter"].designs)
    assert all(row[3] != row[4] for row in rows)
