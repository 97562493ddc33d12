import json
import os
import signal
from pathlib import Path

import pytest

from neuroforest.cli import main
from tests.training.samples import flats, quick, quick_flags, signalled


@pytest.fixture(autouse=True)
def two_files_of_one_name(tmp_path, monkeypatch):
    monkeypatch.setattr("neuroforest.reports.pictures.save_pictures", lambda *_: [])
    for seed, name in enumerate("ab"):
        (tmp_path / "project" / name).mkdir(parents=True)
        flats(40, seed).to_csv(tmp_path / "project" / name / "train.csv", index=False)
    monkeypatch.chdir(tmp_path / "project")


def train(data, *flags, status=0):
    """The folders whose model it changed."""

    def models():
        return {(path.parent.name, path.read_bytes()) for path in Path().glob("runs/*/model.json")}

    before = models()
    assert main(["train", data, *quick_flags(epochs=3), *flags]) == status
    return [name for name, _ in models() - before]


def test_overwrite_replaces_only_the_run_on_the_same_data_and_target(tmp_path):
    assert train("a/train.csv") == ["train-forest"]
    assert train("b/train.csv", "--overwrite") == ["train-forest-2"]
    assert train("a/train.csv", "--target", "city") == ["train-forest-3"]
    os.rename(tmp_path / "project", tmp_path / "moved")
    flats(50).to_csv("a/train.csv", index=False)
    assert train(str(tmp_path / "moved/a/train.csv"), "--overwrite") == ["train-forest"]


def test_a_run_of_unknown_origin_is_kept():
    train("a/train.csv")
    Path("runs/train-forest/metrics.json").write_text(json.dumps({"pictures": []}))
    assert train("b/train.csv", "--overwrite") == ["train-forest-2"]


def test_an_unfinished_run_is_found_again_and_left_to_its_own_data():
    with signalled(quick(epochs=3), signal.SIGINT, after_epochs=1.5):
        train("a/train.csv", status=130)
    assert train("b/train.csv", "--overwrite") == ["train-forest-2"]
    assert train("a/train.csv", "--resume") == ["train-forest"]
