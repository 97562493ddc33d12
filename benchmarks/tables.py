"""The forest with its defaults beside scikit-learn's models, on the same splits (docs/tables.md).

    python -m benchmarks.tables DATA_FOLDER results.jsonl [--only adult letter]

Fits that results.jsonl already holds are not repeated. The table is printed at the end.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, neural_network
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from benchmarks.table_data import TABLES
from neuroforest.sklearn import NeuralForestClassifier, NeuralForestRegressor
from neuroforest.training.data import Dataset
from neuroforest.training.holdout import split

MODELS = ("Forest", "HistGradientBoosting", "RandomForest", "MLP")


def make_model(name: str, data: Dataset, seed: int) -> BaseEstimator:
    """Rivals keep their defaults, and get the preprocessing that scikit-learn's guide gives them."""
    if name == "Forest":
        return (NeuralForestRegressor if data.regression else NeuralForestClassifier)(random_state=seed)
    suffix = "Regressor" if data.regression else "Classifier"
    numbers = list(data.inputs.select_dtypes("number"))
    texts = [column for column in data.inputs if column not in numbers]
    few = [column for column in texts if data.inputs[column].nunique() < 255]
    many = (TargetEncoder(target_type="continuous" if data.regression else "auto"), [c for c in texts if c not in few])
    one_hot = (OneHotEncoder(handle_unknown="ignore", sparse_output=False), few)

    if name == "HistGradientBoosting":
        codes = (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan), few)
        model = getattr(ensemble, name + suffix)(categorical_features=list(range(len(few))) or None, random_state=seed)
        return make_pipeline(make_column_transformer(codes, many, ("passthrough", numbers)), model)
    if name == "RandomForest":
        model = getattr(ensemble, name + suffix)(random_state=seed)
        return make_pipeline(make_column_transformer(one_hot, many, ("passthrough", numbers)), model)
    model = getattr(neural_network, name + suffix)(
        hidden_layer_sizes=(256, 256), early_stopping=len(data) > 1000, random_state=seed
    )
    filled = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    rates = (make_pipeline(many[0], StandardScaler()), many[1])
    model = make_pipeline(make_column_transformer(one_hot, rates, (filled, numbers)), model)
    return TransformedTargetRegressor(model, transformer=StandardScaler()) if data.regression else model


def measure(model_name: str, data: Dataset, seed: int) -> dict[str, float]:
    train, test = (data, data.test) if data.test else (data.take(rows) for rows in split(data, 0.2, seed))
    model = make_model(model_name, train, seed)
    start = time.process_time()
    model.fit(train.inputs, train.targets)
    seconds = time.process_time() - start
    predicted = model.predict(test.inputs)
    if data.regression:
        return {"score": root_mean_squared_error(test.targets, predicted), "seconds": seconds}
    return {"score": 100 * accuracy_score(test.targets, predicted), "seconds": seconds}


def markdown(results: pd.DataFrame) -> str:
    lines = [["Table", "Runs", *MODELS], ["---"] * (2 + len(MODELS))]
    for key, table in TABLES.items():
        fits = results[results["table"] == key].groupby("model")
        if not len(fits):
            continue
        means, spreads, seconds = fits["score"].mean(), fits["score"].std(), fits["seconds"].mean()
        is_rmse = table.title.endswith("RMSE")
        digits = 3 if is_rmse and means.min() < 10 else 1
        best = round(means.min() if is_rmse else means.max(), digits)

        cells = dict.fromkeys(MODELS, "not run")
        for model, mean in means.items():
            score = f"**{mean:.{digits}f}**" if round(mean, digits) == best else f"{mean:.{digits}f}"
            spread = "" if np.isnan(spreads[model]) else f" ± {spreads[model]:.{digits}f}"
            cells[model] = f"{score}{spread} ({seconds[model]:.{int(seconds[model] < 10)}f} s)"
        lines.append([table.title, str(fits.size().min()), *cells.values()])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of UCI files that docs/tables.md lists")
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="*", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)

    results = [json.loads(line) for line in args.results.read_text().splitlines()] if args.results.exists() else []
    done = {(result["table"], result["model"], result["seed"]) for result in results}
    for key in args.only:
        table = TABLES[key]
        fits = [(model, seed) for model in args.models if model not in table.skip for seed in range(table.runs)]
        fits = [fit for fit in fits if (key, *fit) not in done]
        data = table.load(args.data) if fits else None
        for model, seed in fits:
            results.append({"table": key, "model": model, "seed": seed, **measure(model, data, seed)})
            with args.results.open("a") as file:
                print(json.dumps(results[-1]), file=file)
    print(markdown(pd.DataFrame(results, columns=["table", "model", "score", "seconds"])))


if __name__ == "__main__":
    main()
