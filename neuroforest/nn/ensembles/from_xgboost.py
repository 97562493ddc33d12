"""XGBoost's models, as their own `predict` uses them."""

import json
from typing import Any

import numpy as np

from neuroforest.nn.ensembles.arrays import Ensemble, import_treelite, largest_rounding_to_at_most, read_treelite


def read_xgboost(fitted: Any) -> Ensemble:
    import xgboost

    is_estimator = isinstance(fitted, xgboost.XGBModel)
    booster = fitted.get_booster() if is_estimator else fitted
    if not isinstance(booster, xgboost.Booster):
        raise TypeError(f"from_ensemble takes an XGBoost Booster or estimator, got {type(fitted).__name__}")
    if not booster.num_boosted_rounds():
        raise ValueError("the model has no trees")
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        raise ValueError("XGBoost's gblinear has no trees, and cannot be reproduced")
    # An estimator stops at the best iteration and has a marker for gaps. A Booster leaves both to each call.
    if is_estimator and (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]
    ensemble = read_treelite(_as_treelite(booster), fp32_input=True)
    ensemble.bias = _starting_margin(booster)
    if is_estimator and fitted.missing is not None and not np.isnan(fitted.missing):
        marker = np.float32(fitted.missing)
        minus_low, high = largest_rounding_to_at_most(np.array([-marker, marker], np.float64))
        ensemble.recoding += [(column, -minus_low, high, np.nan) for column in np.unique(ensemble.feature)]
    return ensemble


def _starting_margin(booster: Any) -> np.ndarray:
    """XGBoost is asked, because it bounds a base score near 0 or 1 before it takes the logit, and treelite does not."""
    import xgboost

    def first_round(**start: np.ndarray) -> np.ndarray:
        gaps = xgboost.DMatrix(np.full((1, booster.num_features()), np.nan), nthread=1, **start)
        margin = booster.predict(gaps, output_margin=True, iteration_range=(0, 1), validate_features=False)
        return margin.reshape(1, -1).astype(np.float64)

    margin = first_round()
    return (margin - first_round(base_margin=np.zeros_like(margin)))[0]


def _as_treelite(booster: Any) -> Any:
    frontend = import_treelite().frontend
    if "c" not in (booster.feature_types or ()):
        return frontend.from_xgboost(booster)
    # treelite refuses a model that remembers its categories' labels. The trees test only their codes.
    before, key, rest = booster.save_raw("json").decode(errors="replace").partition('"cats":')
    if key:
        labels, end = json.JSONDecoder(strict=False).raw_decode(rest)
        rest = json.dumps({name: [] for name in labels}) + rest[end:]
    return frontend.from_xgboost_json((before + key + rest).encode())
