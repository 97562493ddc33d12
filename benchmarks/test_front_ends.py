"""The estimators and the commands, each beside itself on the reference back end: how much of the gain reaches users."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

import neuroforest
from benchmarks.harness import OURS, Bench, contenders
from neuroforest import sklearn as estimators
from neuroforest.cli import main

pytestmark = pytest.mark.wide

ROWS = 5000
TINY_ROWS = 60
EPOCHS = 2
MODELS = ("forest", "grcan", "ndt")


@pytest.fixture(scope="module")
def data(pytestconfig: pytest.Config) -> tuple[np.ndarray, np.ndarray]:
    rows = TINY_ROWS if pytestconfig.option.tiny else ROWS
    return make_classification(rows, 30, n_informative=10, n_classes=4, random_state=0)


@pytest.fixture(scope="module")
def table_file(data: tuple[np.ndarray, np.ndarray], tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("table") / "table.csv"
    pd.DataFrame(data[0]).add_prefix("x").assign(label=data[1]).to_csv(path, index=False)
    return path


@pytest.fixture(autouse=True)
def contending(bench: Bench, backend: str) -> Iterator[None]:
    with neuroforest.use_backend(backend if bench.contender == OURS else "reference"):
        yield


@contenders("eager")
@pytest.mark.parametrize("method", ["fit", "predict"])
@pytest.mark.parametrize("name", estimators.__all__)
def test_estimators(bench: Bench, contender: str, name: str, method: str, data: tuple[np.ndarray, np.ndarray]) -> None:
    estimator = getattr(estimators, name)(epochs=EPOCHS, random_state=0, device=str(bench.device)).fit(*data)
    bench.once(lambda: estimator.fit(*data) if method == "fit" else estimator.predict(data[0]))


@contenders("eager")
@pytest.mark.parametrize("command", ["train", "predict"])
@pytest.mark.parametrize("model", MODELS)
def test_commands(bench: Bench, contender: str, model: str, command: str, table_file: Path, tmp_path: Path) -> None:
    """In this process, and so without Python's start-up."""

    def run(*words: object) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert main([*map(str, words), "--device", str(bench.device)]) == 0

    train = ("train", table_file, "--model", model, "--epochs", EPOCHS, "--out", tmp_path, "--overwrite")
    if bench.tiny and model == "forest":
        train += ("--trees", 2, "--grown-trees", 2, "--folds", 2)
    run(*train)
    bench.once(lambda: run(*train) if command == "train" else run("predict", tmp_path, table_file))
