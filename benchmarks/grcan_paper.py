"""Rerun the experiments of GrCAN's paper, or its sweep over one option, and print a Markdown table.

    python -m benchmarks.grcan_paper FOLDER
    python -m benchmarks.grcan_paper FOLDER --data epileptic --models paper --sweep trees=5,20,50,100

docs/grcan.md says what FOLDER holds. The table is scored on test rows. A sweep is for choosing settings, so it
is scored on an eighth of the training rows.
"""

import argparse
import itertools
import json
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any, get_type_hints
from unittest.mock import patch

import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.table_data import letter
from neuroforest.cli.run import train
from neuroforest.models import GrCAN
from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.training.data import Dataset
from neuroforest.training.holdout import split
from neuroforest.training.options import checked_values
from neuroforest.training.recipes import RECIPES
from neuroforest.training.recipes.grcan import GrCANOptions, GrCANRecipe

RUNS = {"fashion-mnist": 1, "epileptic": 3, "epileptic-by-recording": 3, "iris": 10, "wine": 10, "breast-cancer": 10}
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class LinearHead(nn.Linear):
    def loss(self, x: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        return (F.cross_entropy(self(x), target, reduction="none") * weights).mean()


class LinearControl(GrCANRecipe):
    """The same networks and training, with one linear layer in place of the forests."""

    def build(self) -> GrCAN:
        model = super().build()
        model.forest = LinearHead(model.forest.base.in_features, self.task.outputs)
        return model

    def predict(self, model: GrCAN, x: Tensor) -> Tensor:
        return model(x).softmax(-1)


MODELS = {"paper": GrCANRecipe, "default": GrCANRecipe, "linear": LinearControl}


def read(folder: Path, name: str) -> Dataset:
    if name == "letter":
        return letter(folder)
    if name == "fashion-mnist":
        return read_dataset(folder / name if (folder / name).is_dir() else DEBIAN_FASHION_MNIST)
    if name == "iris":
        return read_dataset(find(folder, "iris.data"))
    if name == "wine":
        return read_dataset(find(folder, "wine.data"), ReadOptions(target="0"))
    if name == "breast-cancer":
        dataset = read_dataset(find(folder, "breast-cancer-wisconsin.data"), ReadOptions(drop=["0"]))
        return dataset.take(dataset.inputs.notna().all(axis=1).to_numpy().nonzero()[0])
    dataset = read_dataset(find(folder, "epileptic*/data.csv"), ReadOptions(categorical=["0"], signal=True))
    recordings = dataset.inputs.pop(dataset.inputs.columns[0]).astype(str).str.partition(".")[2]
    return dataset if name == "epileptic" else replace(dataset, groups=recordings.to_numpy(dtype=str))


def find(folder: Path, pattern: str) -> Path:
    for path in itertools.chain(folder.rglob(pattern), folder.rglob(f"{pattern}.gz")):
        return path
    raise ValueError(f"{folder} holds no {pattern}")


def run(dataset: Dataset, job: dict[str, Any], recipe: type[GrCANRecipe]) -> dict[str, Any]:
    """The metrics of one run. Its seed also draws the split, unless the data comes with a test set."""
    seed = job["seed"]
    test_size = 3500 if job["data"].startswith("epileptic") else 0.2
    if job["rows"] == "validation":
        if dataset.test is None:
            dataset = dataset.take(split(dataset, test_size, seed)[0])
        dataset, test_size = replace(dataset, test=None), 1 / 8
    options = GrCANOptions(preset="paper" if job["model"] == "paper" else "default", **job["settings"])
    with patch.dict(RECIPES, grcan=recipe):
        return train(dataset, options, seed=seed, test_size=test_size)[1]


def run_once(dataset: Dataset, job: dict[str, Any], recipe: type[GrCANRecipe], results: Path | None) -> dict[str, Any]:
    """`run`, unless the file of results has this job already."""
    if results is None:
        return run(dataset, job, recipe)
    with results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        for record in map(json.loads, file):
            if record["job"] == job:
                return record["metrics"]
        metrics = run(dataset, job, recipe)
        print(json.dumps({"job": job, "metrics": metrics}), file=file)
    return metrics


def percent(runs: list[dict[str, Any]], score: str) -> str:
    values = [100 * metrics[score] for metrics in runs if score in metrics]
    if len(values) < 2:
        return f"{values[0]:.2f}" if values else ""
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def settings_from(assignment: str) -> list[dict[str, Any]]:
    """The text trees=5,20 gives [{"trees": 5}, {"trees": 20}]."""
    name, _, values = assignment.partition("=")
    name = name.replace("-", "_")
    kind = get_type_hints(GrCANOptions).get(name)
    if kind is None or name == "preset":
        raise argparse.ArgumentTypeError(f"{name} is no option of GrCAN that can be set here")
    try:
        settings = [{name: value if kind is str else json.loads(value)} for value in values.split(",")]
        for setting in settings:
            checked_values(GrCANOptions(**setting))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{assignment}: {error}") from None
    return settings


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--runs", type=int, help="seeds per row; by default 1, 3 or 10, by the size of the data")
    parser.add_argument("--set", nargs="+", type=settings_from, default=[], metavar="OPTION=VALUE")
    parser.add_argument("--sweep", type=settings_from, metavar="OPTION=VALUE,VALUE")
    parser.add_argument("--results", type=Path, help="a JSON-lines file that keeps finished runs for the next call")
    args = parser.parse_args(argv)
    if any(len(values) > 1 for values in args.set):
        parser.error("--set takes one value for each option; --sweep takes several")
    try:
        datasets = {name: read(args.folder, name) for name in args.data}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    fixed = {name: value for (setting,) in args.set for name, value in setting.items()}
    rows = "validation" if args.sweep else "test"

    print(f"Percent on {rows} rows: mean ± standard deviation over runs.\n")
    heading = ("data", "model", "epochs", "runs", "CAN accuracy", "CAN F1", "accuracy", "F1")
    print_row(*heading)
    print_row(*["---"] * len(heading))
    for name, model, swept in itertools.product(args.data, args.models, args.sweep or [{}]):
        job = {"data": name, "model": model, "rows": rows, "settings": fixed | swept}
        seeds = range(args.runs or RUNS[name])
        runs = [run_once(datasets[name], job | {"seed": seed}, MODELS[model], args.results) for seed in seeds]
        label = " ".join([model, *(f"{option}={value}" for option, value in swept.items())])
        scores = [percent(runs, score) for score in ("unboosted_accuracy", "unboosted_f1", "accuracy", "f1")]
        print_row(name, label, runs[0]["epochs"], len(runs), *scores)


if __name__ == "__main__":
    main()
