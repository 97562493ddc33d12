"""Fitted ensembles of other libraries, as plain arrays. A library is imported only when one of its models arrives."""

from collections.abc import Callable
from typing import Any

from neuroforest.nn.ensembles.arrays import Ensemble, read_treelite
from neuroforest.nn.ensembles.from_lightgbm import read_lightgbm
from neuroforest.nn.ensembles.from_sklearn import read_sklearn
from neuroforest.nn.ensembles.from_xgboost import read_xgboost

# The wrappers of LightGBM and XGBoost are scikit-learn estimators too, so they come first.
READERS: dict[str, Callable[[Any], Ensemble]] = {
    "treelite": read_treelite,
    "lightgbm": read_lightgbm,
    "xgboost": read_xgboost,
    "sklearn": read_sklearn,
}


def read_ensemble(fitted: Any) -> Ensemble:
    packages = {kind.__module__.partition(".")[0] for kind in type(fitted).__mro__}
    for package, read in READERS.items():
        if package in packages:
            return read(fitted)
    raise TypeError(
        f"from_ensemble takes a fitted scikit-learn, LightGBM, XGBoost or treelite model, got {type(fitted).__name__}"
    )
