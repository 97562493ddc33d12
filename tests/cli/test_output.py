import csv
import errno
import io
import os
import resource
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from neuroforest.cli import main
from neuroforest.cli.output import write_predictions
from neuroforest.training.fit import fit
from neuroforest.training.predictor import Predictor
from tests.training.samples import flats, flats_dataset, quick, quick_flags

CELLS = ["-Nx3_a", "?", " 7", "007", "-1.5e3", "a\rb", 'é,"\n', "\t=1", "-1\n", None]
CLASSES = ["01", "=A1", "+never"]


@pytest.fixture(scope="module")
def predictor():
    return fit(flats_dataset(), quick(epochs=1))


@pytest.fixture(autouse=True)
def folder(predictor, tmp_path, monkeypatch):
    """The current folder: model/, new.csv, and scratch/ for all temporary files."""
    monkeypatch.chdir(tmp_path)
    predictor.save("model")
    flats().to_csv("new.csv", index=False)
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def batches():
    """An empty batch, one with nothing but gaps, and one of awkward cells."""
    for cells in ([], [None], CELLS):
        outputs = np.float32([[0.75, 0.25, 0], [0.125, 0.875, 0]])[np.arange(len(cells)) % 2]
        yield pd.DataFrame({"prediction": pd.Series(cells, dtype=object)}), outputs


@contextmanager
def room_for(size):
    """Writes past `size` bytes of a file fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_parquet_holds_cells_and_labels_as_they_were(capsys):
    write_predictions(batches(), CLASSES, Path("out.parquet"), probabilities=True)
    table = pq.read_table("out.parquet").to_pydict()
    assert table["kept prediction"] == [None, *CELLS]
    assert table["prediction"] == ["01"] + ["01", "=A1"] * 5
    assert table["probability =A1"] == [0.25] + [0.25, 0.875] * 5
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("out", [None, Path("out.csv")])
def test_csv_changes_only_formulas_and_says_so(out, capsys):
    write_predictions(batches(), CLASSES, out, probabilities=False)
    printed = capsys.readouterr()
    kept, labels = zip(*csv.reader(io.StringIO(out.read_bytes().decode() if out else printed.out, newline="")))
    assert kept == ("kept prediction", "", "'-Nx3_a", *CELLS[1:7], "'\t=1", "'-1\n", "")
    assert labels == ("prediction", "01", *["01", "'=A1"] * 5)
    assert "8 cell(s)" in printed.err
    assert "'-Nx3_a'" in printed.err


def test_every_destination_gets_the_same_predictions(predictor, capsys):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    for flags in ([], ["--out", "link.csv"], ["--out", "out.parquet"]):
        assert main(["predict", "model", "new.csv", "--probabilities", *flags]) == 0
    assert capsys.readouterr() == (Path("private.csv").read_text(), "")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600
    np.testing.assert_allclose(pd.read_parquet("out.parquet").iloc[:, 1:], predictor.predict(flats()), atol=1e-6)


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write_predictions([(pd.DataFrame(), np.array([1234.56789]))], None, Path("pipe"), probabilities=False)
        assert pipe.read() == "prediction\n1234.56789\n"


@pytest.mark.parametrize(
    ("data", "out", "message"),
    [
        ("new.csv", "model/../new.csv", "own input"),
        ("new.csv", "soft.csv", "own input"),
        ("new.csv", "hard.csv", "own input"),
        ("new.csv", "model/model.json", "own input"),
        ("scratch", "scratch/part.parquet", "own input"),
        ("new.csv", "model", "is a folder"),
        ("new.csv", "out.xlsx", ".csv or .parquet"),
        ("new.csv", "nowhere/out.csv", "nowhere/out.csv"),
        ("nowhere.csv", "hard.csv", "does not exist"),
    ],
)
def test_a_refusal_changes_no_file(data, out, message, capsys):
    os.symlink("new.csv", "soft.csv")
    os.link("new.csv", "hard.csv")
    before = files()
    assert main(["predict", "model", data, "--out", out]) == 1
    assert message in capsys.readouterr().err
    assert files() == before


def test_standard_output_may_not_be_the_input(monkeypatch):
    before = files()
    with open("new.csv", "a") as appended:
        monkeypatch.setattr(sys, "stdout", appended)
        assert main(["predict", "model", "new.csv"]) == 1
    assert files() == before


@pytest.mark.parametrize("rows", [30, 50_000], ids=["on closing", "on writing"])
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_names_the_file_and_keeps_the_earlier_one(name, rows):
    Path(name).write_text("earlier")
    before = files()
    with pytest.raises(OSError, match=name) as raised, room_for(100):
        write_predictions([(pd.DataFrame(), np.arange(rows) / 7)], None, Path(name), probabilities=False)
    assert raised.value.errno == errno.EFBIG
    assert files() == before


def test_a_full_disk_names_the_models_file(predictor):
    before = files()
    with pytest.raises(OSError, match=r"model/model\.safetensors'"), room_for(100):
        predictor.save("model")
    assert files() == before


@pytest.mark.parametrize(
    ("argv", "owner", "step"),
    [
        (["predict", "model", "new.csv", "--out", "out.csv"], Predictor, "predict"),
        (["predict", "model", "new.csv", "--out", "out.parquet"], pq.ParquetWriter, "write_table"),
        (["train", "new.csv", *quick_flags()], pd.DataFrame, "__init__"),
        (["train", "new.csv", *quick_flags()], os, "fsync"),
    ],
)
def test_sigterm_leaves_no_copy_of_the_data(argv, owner, step, monkeypatch):
    before, original = files(), getattr(owner, step)

    def terminated(*args, **kwargs):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)
        return original(*args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(owner, step, terminated)
        main(argv)
    assert {path: content for path, content in files().items() if path.parts[0] != "runs"} == before
    assert not list(Path().rglob("*.partial"))
    assert not os.listdir("scratch")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
