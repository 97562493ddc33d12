"""The default forest beside CatBoost and LightGBM, on one core and the same splits (docs/tables.md).

    OMP_NUM_THREADS=1 python -m benchmarks.tables DATA_FOLDER results.jsonl [--only adult letter]

Fits that results.jsonl already holds are not repeated. The tables are printed at the end.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.table_data import numbered, tables_in
from neuroforest.sklearn import NeuralForestClassifier, NeuralForestRegressor
from neuroforest.training.data import Dataset
from neuroforest.training.holdout import split

RIVALS_VALIDATION = 0.15
LEAST_PROBABILITY = 1e-6
TINY_SIZES = {"epochs": 2, "grown_trees": 20}


def forest(data: Dataset, seed: int, tiny: bool) -> Any:
    kind = NeuralForestRegressor if data.regression else NeuralForestClassifier
    sizes = TINY_SIZES if tiny else {}
    return kind(random_state=seed, device="cpu", **sizes).fit(data.inputs, data.targets)


def catboost(data: Dataset, seed: int, tiny: bool) -> Any:
    """Its defaults, keeping the best iteration."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    x, held_x, y, held_y = with_validation(data, seed)
    model = (CatBoostRegressor if data.regression else CatBoostClassifier)(
        iterations=20 if tiny else None,
        cat_features=list(x.select_dtypes("category")),
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    return model.fit(x, y, eval_set=(held_x, held_y))


def lightgbm(data: Dataset, seed: int, tiny: bool, **objective: Any) -> Any:
    """A low rate and early stopping, since its bare defaults overfit the log-loss."""
    import lightgbm

    x, held_x, y, held_y = with_validation(data, seed)
    model = (lightgbm.LGBMRegressor if data.regression else lightgbm.LGBMClassifier)(
        n_estimators=20 if tiny else 3000,
        learning_rate=0.03,
        subsample=0.8,
        subsample_freq=1,
        colsample_bytree=0.8,
        random_state=seed,
        n_jobs=1,
        verbose=-1,
        **objective,
    )
    return model.fit(x, y, eval_set=[(held_x, held_y)], callbacks=[lightgbm.early_stopping(100, verbose=False)])


MODELS: dict[str, Callable[[Dataset, int, bool], Any]] = {"Forest": forest, "CatBoost": catboost, "LightGBM": lightgbm}


def with_validation(data: Dataset, seed: int) -> list[Any]:
    classes = None if data.regression else data.targets
    return train_test_split(data.inputs, data.targets, test_size=RIVALS_VALIDATION, random_state=seed, stratify=classes)


def prepared(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """The training and test rows in the one form that all three take: text as categories, and classes as numbers."""
    train, test = (data, data.test) if data.test else (data.take(rows) for rows in split(data, 0.2, seed))
    inputs = pd.concat([train.inputs, test.inputs], ignore_index=True)
    for name in inputs.select_dtypes(exclude=["number", "bool"]):
        inputs[name] = inputs[name].astype(object).fillna("?").astype(str).astype(object).astype("category")
    targets = np.concatenate([train.targets, test.targets])
    targets = targets if data.regression else pd.factorize(targets, sort=True)[0]
    both = replace(train, inputs=inputs, targets=targets)
    return both.take(np.arange(len(train))), both.take(np.arange(len(train), len(both)))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def measure(name: str, data: Dataset, seed: int, tiny: bool) -> dict[str, float]:
    """`error` is the RMSE or the log-loss. Times are CPU seconds."""
    train, test = prepared(data, seed)
    model, fit_seconds = timed(lambda: MODELS[name](train, seed, tiny))
    predict = model.predict if data.regression else model.predict_proba
    runs = [timed(lambda: predict(test.inputs)) for _ in range(2)]
    times, predicted = {"fit": fit_seconds, "predict": min(seconds for _, seconds in runs)}, runs[0][0]
    if data.regression:
        return {"error": root_mean_squared_error(test.targets, predicted), **times}
    of_truth = predicted[np.arange(len(test)), test.targets].astype(float)
    accuracy = 100 * np.mean(predicted.argmax(axis=1) == test.targets)
    return {"error": -np.log(of_truth.clip(LEAST_PROBABILITY)).mean(), "accuracy": accuracy, **times}


def warm_up(name: str) -> None:
    """So that no timed fit pays for imports."""
    x = np.random.default_rng(0).normal(size=(100, 2))
    MODELS[name](numbered(x, x[:, 0], regression=True), 0, True)


def markdown(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def by_table(results: pd.DataFrame, *, accuracy: bool) -> str:
    """Each model's mean error or accuracy, with the best in bold, and its seconds to fit."""
    models = [name for name in MODELS if name in set(results["model"])]
    lines = [["Table", *models]]
    for table, fits in results.groupby("table", sort=False):
        score = "accuracy" if accuracy and fits["accuracy"].notna().any() else "error"
        scores, seconds = fits.groupby("model")[score], fits.groupby("model")["fit"].mean()
        means, spreads = scores.mean(), scores.std()
        best, form = (means.idxmax(), ".1f") if score == "accuracy" else (means.idxmin(), ".4g")
        cells = dict.fromkeys(models, "not run")
        for model, mean in means.items():
            bold = "**" if model == best else ""
            spread = "" if np.isnan(spreads[model]) else f" ± {spreads[model]:{form}}"
            cells[model] = f"{bold}{mean:{form}}{bold}{spread} ({seconds[model]:.1f} s)"
        lines.append([str(table), *cells.values()])
    return markdown(lines)


def overall(suite: pd.DataFrame) -> str:
    """Geometric means over the tables on which every model ran."""
    error, fit, predict = (suite.pivot_table(name, "table", "model").dropna() for name in ("error", "fit", "predict"))
    ratios = error.div(error["CatBoost"], axis=0)
    lines = [["Model", "Error over CatBoost's", "Wins", "Worst", "Fit", "Predicting the test rows"]]
    for model in filter(error.columns.__contains__, MODELS):
        ratio, fitting, predicting = (np.exp(np.log(each[model]).mean()) for each in (ratios, fit, predict))
        wins = f"{(ratios[model] < 1).sum()} of {len(ratios)}", f"{ratios[model].max():.3f}"
        compared = ["1", "", ""] if model == "CatBoost" else [f"{ratio:.3f}", *wins]
        lines.append([model, *compared, f"{fitting:.2f} s", f"{1000 * predicting:.0f} ms"])
    return markdown(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with any of suite/*.parquet, adult/ and letter/")
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="tables by name; suite stands for all of those")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--tiny", action="store_true", help="small models, to try the script")
    args = parser.parse_args(argv)
    tables = tables_in(args.data)
    suite = [key for key, table in tables.items() if table.in_suite]
    chosen = [key for name in args.only or tables for key in (suite if name == "suite" else [name])]
    if unknown := [key for key in chosen if key not in tables]:
        parser.error(f"there is no table {unknown[0]}, only {', '.join(tables)}")

    results = [json.loads(line) for line in args.results.read_text().splitlines()] if args.results.exists() else []
    done = {(result["table"], result["model"], result["seed"]) for result in results}
    for model in args.models:
        warm_up(model)
    for key in chosen:
        fits = [(model, seed) for seed in range(tables[key].runs) for model in args.models]
        fits = [fit for fit in fits if (key, *fit) not in done]
        data = tables[key].load() if fits else None
        for model, seed in fits:
            results.append({"table": key, "model": model, "seed": seed, **measure(model, data, seed, args.tiny)})
            with args.results.open("a") as file:
                print(json.dumps(results[-1]), file=file)

    frame = pd.DataFrame(results, columns=["table", "model", "error", "accuracy", "fit", "predict"])
    in_suite = frame["table"].isin(suite)
    if (frame["model"][in_suite] == "CatBoost").any():
        print(overall(frame[in_suite]), end="\n\n")
    for rows, accuracy in ((frame[in_suite], False), (frame[~in_suite], True)):
        if len(rows):
            print(by_table(rows, accuracy=accuracy), end="\n\n")


if __name__ == "__main__":
    main()
