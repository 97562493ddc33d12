"""The tables that benchmarks/tables.py measures on. Those with no test set of their own are resplit each run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.training.data import Dataset


@dataclass(frozen=True)
class Table:
    title: str
    runs: int
    load: Callable[[Path], Dataset]
    skip: tuple[str, ...] = ()  # models that would take too long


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


def breast_cancer(folder: Path) -> Dataset:
    return read_dataset(folder / "breast-cancer-wisconsin/breast-cancer-wisconsin.data")


def epileptic(folder: Path) -> Dataset:
    return read_dataset(folder / "epileptic-seizure/data.csv.gz")


def wine_quality(folder: Path) -> Dataset:
    paths = {colour: folder / f"wine-quality/winequality-{colour}.csv" for colour in ("red", "white")}
    parts = {colour: read_dataset(path, ReadOptions(regression=True)) for colour, path in paths.items()}
    inputs = pd.concat([part.inputs.assign(colour=colour) for colour, part in parts.items()], ignore_index=True)
    return Dataset(inputs, np.concatenate([part.targets for part in parts.values()]), regression=True)


def friedman(rows: int, columns: int, missing: float = 0) -> Dataset:
    """Five columns matter, and the noise has deviation 1. The test set has 20,000 more rows."""
    x, y = datasets.make_friedman1(rows + 20_000, columns, noise=1, random_state=0)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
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


def bundled(load: Callable, *, regression: bool = False) -> Callable[[Path], Dataset]:
    return lambda _: numbered(*load(return_X_y=True), regression=regression)


TABLES = {
    "adult": Table("Adult", 2, adult),
    "letter": Table("Letter", 2, letter),
    "digits": Table("Digits", 5, bundled(datasets.load_digits)),
    "breast-cancer": Table("Breast cancer", 10, breast_cancer),
    "wdbc": Table("WDBC", 10, bundled(datasets.load_breast_cancer)),
    "iris": Table("Iris", 10, bundled(datasets.load_iris)),
    "wine": Table("Wine", 10, bundled(datasets.load_wine)),
    "epileptic": Table("Epileptic", 1, epileptic),
    "wine-quality": Table("Wine quality, RMSE", 3, wine_quality),
    "diabetes": Table("Diabetes, RMSE", 10, bundled(datasets.load_diabetes, regression=True)),
    "friedman": Table("Friedman 1 with 45 noise columns, RMSE", 2, lambda _: friedman(5000, 50)),
    "million": Table("A million rows, RMSE", 1, lambda _: friedman(1_000_000, 10), skip=("RandomForest", "MLP")),
    "categories": Table("Thousands of categories, RMSE", 1, lambda _: many_categories()),
    "missing": Table("Half the cells missing, RMSE", 1, lambda _: friedman(20_000, 10, missing=0.5)),
}
