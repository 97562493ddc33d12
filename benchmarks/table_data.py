"""The tables that benchmarks/tables.py measures on. Those with no test set of their own are resplit each run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.training.data import Dataset


@dataclass(frozen=True)
class Table:
    load: Callable[[], Dataset]
    runs: int = 1
    in_suite: bool = False


def tables_in(folder: Path) -> dict[str, Table]:
    """Each file in the folder's suite/, those of the UCI tables that it has, and the ones that need no file."""
    files = sorted(folder.glob("suite/*.parquet"))
    found = {path.stem: Table(partial(suite_table, path), in_suite=True) for path in files}
    found |= {
        load.__name__: Table(partial(load, folder)) for load in (adult, letter) if (folder / load.__name__).is_dir()
    }
    return found | {
        "digits": Table(lambda: numbered(*datasets.load_digits(return_X_y=True)), 5),
        "many-categories": Table(many_categories),
        "million": Table(lambda: friedman(1_000_000, 10)),
    }


def suite_table(path: Path) -> Dataset:
    """It has the columns `target`, of floats or of labels, and `is_test`."""
    table = pd.read_parquet(path)
    is_test, targets = table.pop("is_test").to_numpy(), table.pop("target").to_numpy()
    is_regression = targets.dtype.kind == "f"
    data = Dataset(table, targets.astype(float) if is_regression else targets, regression=is_regression)
    return replace(data.take(np.flatnonzero(~is_test)), test=data.take(np.flatnonzero(is_test)))


def numbered(x: np.ndarray, y: np.ndarray, *, regression: bool = False) -> Dataset:
    return Dataset(pd.DataFrame(x).add_prefix("x"), y, regression=regression)


def with_test_from(data: Dataset, row: int) -> Dataset:
    return replace(data.take(np.arange(row)), test=data.take(np.arange(row, len(data))))


def adult(folder: Path) -> Dataset:
    data = read_dataset(folder / "adult/adult.data.gz", test=folder / "adult/adult.test.gz")
    labels = np.array([label.rstrip(".") for label in data.test.targets], object)
    return replace(data, test=replace(data.test, targets=labels))


def letter(folder: Path) -> Dataset:
    return with_test_from(read_dataset(folder / "letter/letter-recognition.data.gz", ReadOptions(target="0")), 16_000)


def friedman(rows: int, columns: int) -> Dataset:
    """Five columns matter, and the noise has deviation 1. The test set has 20,000 more rows."""
    x, y = datasets.make_friedman1(rows + 20_000, columns, noise=1, random_state=0)
    return with_test_from(numbered(x, y, regression=True), rows)


def many_categories() -> Dataset:
    """Friedman's function, plus an effect of deviation 2 for each of 5,000 shops and 2,000 products."""
    random = np.random.default_rng(0)
    x, y = datasets.make_friedman1(70_000, 5, noise=1, random_state=0)
    data = numbered(x, y, regression=True)
    for name, count in (("shop", 5000), ("product", 2000)):
        codes = (count * random.random(len(y)) ** 2).astype(int)  # some are far commoner than others
        data.inputs[name] = codes.astype(str)
        y += random.normal(0, 2, count)[codes]
    return with_test_from(data, 50_000)
