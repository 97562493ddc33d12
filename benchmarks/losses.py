"""The regressor's other losses on the suite's tables, beside LightGBM's if it is installed (docs/accuracy.md).

    OMP_NUM_THREADS=1 python -m benchmarks.losses DATA_FOLDER [--only concrete] [--tiny]

A quantile's coverage is the share of test targets that are at most their predictions. Where targets tie, even the true
quantile's level only lies between the shares below it and at most it. So those follow, with near misses as ties.
"""

import argparse
import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import metrics

from benchmarks.table_data import tables_in
from benchmarks.tables import TINY_SIZES, lightgbm, prepared
from neuroforest.sklearn import NeuralForestRegressor

TIE = 0.01  # of the targets' deviation
# Our parameters, LightGBM's, and the metric.
CASES = {
    f"quantile {level}": (
        {"loss": "quantile", "quantile": level},
        {"objective": "quantile", "alpha": level},
        partial(metrics.mean_pinball_loss, alpha=level),
    )
    for level in (0.1, 0.5, 0.9)
} | {"poisson": ({"loss": "poisson"}, {"objective": "poisson"}, metrics.mean_poisson_deviance)}


def coverage(targets: np.ndarray, predicted: np.ndarray) -> str:
    tie = TIE * targets.std()
    plain, below, at_most = (np.mean(targets <= predicted + shift) for shift in (0, -tie, tie))
    return f"{plain:.1%} ({below:.1%}, {at_most:.1%})"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args(argv)
    sizes = TINY_SIZES if args.tiny else {}
    has_rival = importlib.util.find_spec("lightgbm") and not args.tiny
    print(
        "| Table | Test rows | Loss | Coverage (below, at most) | Loss over LightGBM's | Its coverage |\n"
        + "|---" * 6
        + "|"
    )
    for name, table in tables_in(args.folder).items():
        if not table.in_suite or name not in (args.only or [name]) or not (data := table.load()).regression:
            continue
        train, test = prepared(data, seed=0)
        for case, (ours, theirs, metric) in CASES.items():
            if case == "poisson" and min(train.targets.min(), test.targets.min()) < 0:
                continue
            models = [NeuralForestRegressor(random_state=0, **ours, **sizes).fit(train.inputs, train.targets)]
            models += [lightgbm(train, 0, args.tiny, **theirs)] if has_rival else []
            predicted = [model.predict(test.inputs) for model in models]
            covered = ["" if case == "poisson" else coverage(test.targets, each) for each in predicted]
            own, *others = (metric(test.targets, each) for each in predicted)
            rival = f"{own / others[0]:.3f} | {covered[1]}" if others else " | "
            print(f"| {name} | {len(test):,} | {case} | {covered[0]} | {rival} |", flush=True)


if __name__ == "__main__":
    main()
