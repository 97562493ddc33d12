"""Tiny layers, models and estimators. `python -m tests.stored.cases FOLDER [NAME ...]` stores them as a user would.

Inputs come from formulas, since a library's random numbers may change between its versions.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier

from neuroforest import models, nn, ops
from neuroforest.sklearn import GrCANClassifier, NDTClassifier, NeuralForestClassifier, NeuralForestRegressor

ROWS, PREDICTED_ROWS = 140, 6
SMALL = {"trees": 2, "depth": 2}


def scattered(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 1.5).reshape(shape).astype(np.float32)


def table():
    row = np.arange(ROWS)
    return pd.DataFrame(
        {
            "size": np.where(row % 5 == 3, np.nan, scattered(ROWS)),
            "city": np.array(["Oslo", "Zürich", None], object)[row % 3],
            "street": [f"street {number % 70}" for number in row],  # too many for one feature each
            "sold": pd.to_datetime(np.where(row % 7 == 2, np.nan, 19_000 + 3 * row), unit="D"),
            "lift": row % 4 == 0,
        }
    )


INPUTS = {
    "table": table(),
    "signals": scattered(ROWS, 2, 8),
    "images": (127 + 127 * scattered(ROWS, 1, 4, 4)).astype(np.uint8),
}
FOREST = {**SMALL, "ramps": 2}
GRCAN = {**SMALL, "width": 4, "channels": 2, "convolutions": 1}
NDT = {"depth": 1, "condition_sizes": (3,), "target_sizes": (3,)}
ESTIMATORS = {
    "forest-classes-table": (NeuralForestClassifier(**FOREST), "table"),
    "forest-classes-signals": (NeuralForestClassifier(**FOREST), "signals"),
    "forest-values-table": (NeuralForestRegressor(**FOREST), "table"),
    "ndt-table": (NDTClassifier(**NDT), "table"),
    "ndt-images": (NDTClassifier(**NDT), "images"),
    "grcan-table": (GrCANClassifier(**GRCAN, preset="paper"), "table"),
    "grcan-signals": (GrCANClassifier(**GRCAN), "signals"),
    "grcan-images": (GrCANClassifier(**GRCAN), "images"),
}
MODULES = {  # how to build each, and the shape of a row
    "forest": (lambda: nn.NeuralForest(5, 3, **SMALL), [5]),
    "forest-probabilities": (lambda: nn.NeuralForest(5, 3, **SMALL, leaves="probability", gate="smoothstep"), [5]),
    "forest-masked": (lambda: nn.NeuralForest(5, 3, **SMALL, gate="hard", bias=False, features_per_tree=3), [5]),
    "oblivious": (lambda: nn.ObliviousForest(5, 3, **SMALL), [5]),
    "forest-annealed": (lambda: nn.NeuralForest(5, 3, **SMALL, gate="sparsemoid", temperature=3), [5]),
    "oblivious-annealed": (lambda: nn.ObliviousForest(5, 3, **SMALL, selection="sparsemax", temperature=3), [5]),
    "axis-hard": (lambda: nn.AxisForest.empty(5, 3), [5]),
    "axis-soft": (lambda: nn.AxisForest.empty(5, 3), [5]),
    "axis-imported": (lambda: nn.AxisForest.empty(5, 3), [5]),
    "fast-feedforward": (lambda: nn.FastFeedForward(5, 4, 3, depth=2), [5]),
    "boosted": (lambda: nn.BoostedForest(5, 3, **SMALL, heads=2), [5]),
    "grouped": (lambda: nn.GroupedLinear(5, 3, groups=2), [5]),
    "table-forest": (lambda: models.TableForest(5, 3, numbers=3, **FOREST), [5]),
    "ndt": (lambda: models.NeuralDecisionTree(5, 3, condition=(3,), target=(3,)), [5]),
    "ndt-shared": (lambda: models.SharedDecisionTree(5, 3, condition=(3,), target=(3,), own=(0, 1)), [5]),
    "ndt-modules": (lambda: models.NeuralDecisionTree(5, 3, condition=torch.nn.Linear(5, 1), target=(3,)), [5]),
    "grcan-signals": (lambda: models.GrCAN((2, 8), 3, **GRCAN, preset="paper"), [2, 8]),
    "grcan-images": (lambda: models.GrCAN((1, 4, 4), 3, **GRCAN), [1, 4, 4]),
}


def axis_rows(count):
    """Column 0 holds categories, and column 1 has gaps."""
    x = scattered(count, 5)
    x[:, 0] = np.array([2, 40, 7, 0])[np.arange(count) % 4]
    x[1::3, 1] = np.nan
    return x


def axis_trees(sharpness=None):
    """Two trees of unlike shapes and a lone leaf, which write to overlapping columns."""
    shape = {"feature": [1, 0, 3, 4], "children": [[1, -1], [-2, 2], [-3, -4], [-5, -6]], "roots": [0, 3, -7]}
    rules = {"gap_left": [True, False, False, False], "categories": {1: [2, 40]}, "columns": [0, 1, 1]}
    values = {"threshold": [0.5, 0, -0.2, 0.1], "leaves": scattered(7, 2), "bias": [1, 2, 3], "sharpness": sharpness}
    return nn.AxisForest(5, **shape, **rules, **values)


def imported_trees():
    booster = HistGradientBoostingClassifier(max_iter=2, max_depth=2, categorical_features=[0])
    x = axis_rows(ROWS)
    return nn.AxisForest.from_ensemble(booster.fit(x, (x[:, 0] == 7).astype(int) + np.isnan(x[:, 1])))


# An AxisForest takes its trees from the state that it loads, so these are stored from other layers than load them.
SOURCES = {"axis-hard": axis_trees, "axis-soft": lambda: axis_trees([2, 1, 3, np.inf]), "axis-imported": imported_trees}


def fitted(name, device="cpu"):
    estimator, kind = ESTIMATORS[name]
    codes = np.arange(ROWS) % 3
    targets = np.array(["low", "high", "größer"])[codes] if is_classifier(estimator) else 10 * codes + scattered(ROWS)
    settings = {"epochs": 2, "learning_rate": 0.1, "autocast": False, "random_state": 0, "device": device}
    return clone(estimator).set_params(**settings).fit(INPUTS[kind], targets)


def later_rows(name):
    return INPUTS[ESTIMATORS[name][1]][:PREDICTED_ROWS]


def estimator_outputs(name, estimator):
    return (estimator.predict_proba if is_classifier(estimator) else estimator.predict)(later_rows(name))


def module_outputs(name, module):
    x = torch.from_numpy(scattered(PREDICTED_ROWS, *MODULES[name][1]))
    if isinstance(module, nn.GroupedLinear):
        return module(x, ops.partition(torch.arange(len(x)) % module.groups, module.groups))
    if isinstance(module, nn.AxisForest):
        return module(torch.from_numpy(axis_rows(PREDICTED_ROWS)))
    return module(x)


def trained(name):
    """A step moves every parameter and buffer from where a new module has it."""
    torch.manual_seed(1)
    build, shape = MODULES[name]
    module = SOURCES.get(name, build)()
    if isinstance(module, models.TableForest):
        module.initialize_from(torch.randn(20, *shape))
    module_outputs(name, module).sin().sum().backward()
    torch.optim.Adam(module.parameters(), lr=0.1).step()
    if name.endswith("-annealed"):
        module.temperature = 2
    return module.eval()


def store(folder, names):
    folder.mkdir(parents=True)
    modules = {name: trained(name) for name in MODULES if name in names}
    torch.save({name: module.state_dict() for name, module in modules.items()}, folder / "state_dicts.pt")
    outputs = {"modules": {name: module_outputs(name, module).tolist() for name, module in modules.items()}}
    outputs["estimators"], outputs["predicted"] = {}, {}
    for name in filter(names.__contains__, ESTIMATORS):
        estimator = fitted(name)
        estimator.predictor_.save(folder / name)
        (folder / name / "estimator.pickle").write_bytes(pickle.dumps(estimator))
        outputs["estimators"][name] = estimator_outputs(name, estimator).tolist()
        if is_classifier(estimator):
            outputs["predicted"][name] = estimator.predict(later_rows(name)).tolist()
    (folder / "outputs.json").write_text(json.dumps(outputs) + "\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]), sys.argv[2:] or [*MODULES, *ESTIMATORS])
