"""What one-path inference costs the oblique model on tables (docs/accuracy.md)."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error

from benchmarks.table_data import tables_in
from benchmarks.tables import markdown, prepared
from neuroforest.nn import one_path
from neuroforest.training.data import Dataset
from neuroforest.training.fit import fit
from neuroforest.training.predictor import Predictor
from neuroforest.training.recipes.oblique import ObliqueOptions


def scores(predictor: Predictor, test: Dataset) -> list[str]:
    """The accuracy, and the log-loss or RMSE."""
    predicted = predictor.predict(test.inputs)
    if test.regression:
        return ["", f"{root_mean_squared_error(test.targets, predicted):.4g}"]
    loss = log_loss(test.targets, predicted, labels=predictor.encoder.classes)
    return [f"{100 * accuracy_score(test.targets, predicted.argmax(1)):.1f}", f"{loss:.3f}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as for benchmarks.tables")
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--tiny", action="store_true", help="one epoch, to see that it runs")
    options = parser.parse_args(arguments)
    lines = [["Table", "Accuracy as trained, %", "With one path", "Log-loss or RMSE as trained", "With one path"]]
    for name in options.tables:
        train, test = prepared(tables_in(options.folder)[name].load(), seed=0)
        soft = fit(train, ObliqueOptions(trees=32, depth=5, **({"epochs": 1} if options.tiny else {})))
        hard = replace(soft, model=one_path(soft.model))
        lines.append([name, *(cell for pair in zip(scores(soft, test), scores(hard, test)) for cell in pair)])
    print(markdown(lines))


if __name__ == "__main__":
    main()
