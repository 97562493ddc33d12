"""What one row costs the default estimator: python -m benchmarks.one_row TABLE_FILE [--target COLUMN] [--tiny]

Milliseconds of CPU time, the best of several rounds in which the cases take turns. LightGBM joins if it is installed.
"""

import argparse
import importlib.util
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd

from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.sklearn import NeuralForestClassifier, NeuralForestRegressor
from neuroforest.training.explanations import Background
from neuroforest.training.predictor import Predictor

CALLS, ROUNDS, EXPLAINED_ROWS = 50, 20, 200
COMPARED_ROWS, REAL_REFERENCES = 20, 1024


def milliseconds(work: Callable[[], object], calls: int = 1) -> float:
    start = time.process_time()
    for _ in range(calls):
        work()
    return (time.process_time() - start) / calls * 1000


def on_single_rows(work: Callable[[pd.DataFrame], object], table: pd.DataFrame) -> Callable[[], object]:
    rows = cycle([table.iloc[[index]] for index in range(min(CALLS, len(table)))])
    return lambda: work(next(rows))


def sampling_error(predictor: Predictor, table: pd.DataFrame) -> float:
    """The shares' distance from those that many real reference rows give, over the size of those."""
    real = predictor.encoder.encode_inputs(table.sample(min(REAL_REFERENCES, len(table)), random_state=0)).numpy()
    exact = replace(predictor, background=Background(real, real)).explain(table[:COMPARED_ROWS])
    return np.linalg.norm(predictor.explain(table[:COMPARED_ROWS]) - exact) / np.linalg.norm(exact)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--target")
    parser.add_argument("--tiny", action="store_true")
    args = parser.parse_args(argv)
    data = read_dataset(args.table, ReadOptions(target=args.target))
    words = data.inputs.select_dtypes(exclude=["number", "datetime"]).columns
    text, categories = (data.inputs.astype(dict.fromkeys(words, kind)) for kind in (str, "category"))
    kind = NeuralForestRegressor if data.regression else NeuralForestClassifier
    model = kind(random_state=0, device="cpu", **({"trees": 2, "epochs": 1} if args.tiny else {}))
    predictor = model.fit(text, data.targets).predictor_
    encoded = predictor.encoder.encode_inputs(text[:1])
    cases = {
        "predict, text columns": on_single_rows(model.predict, text),
        "predict, category columns": on_single_rows(model.predict, categories),
        "the model alone": lambda: predictor.outputs(encoded),
    }
    if importlib.util.find_spec("lightgbm") and not args.tiny:
        import lightgbm

        rival = (lightgbm.LGBMRegressor if data.regression else lightgbm.LGBMClassifier)(n_jobs=1, verbose=-1)
        cases["LightGBM, category columns"] = on_single_rows(rival.fit(categories, data.targets).predict, categories)
    rounds = [[milliseconds(work, CALLS) for work in cases.values()] for _ in range(1 if args.tiny else ROUNDS)]
    times = dict(zip(cases, map(min, zip(*rounds))))
    rows = text[:EXPLAINED_ROWS]
    times["explain, one row alone"] = milliseconds(lambda: model.explain(text[:1]))
    times[f"explain, each of {len(rows)} rows"] = milliseconds(lambda: model.explain(rows)) / len(rows)
    times["feature_importances_"] = milliseconds(lambda: replace(predictor).importances)
    for name, value in times.items():
        print(f"{name:<30} {value:9.2f} ms")
    print(f"{'sampling error of the shares':<30} {sampling_error(predictor, text):12.0%}")


if __name__ == "__main__":
    main()
