"""LightGBM's models. Where treelite would refuse or misread one, it is given an edited copy of the model's text."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from neuroforest.nn.ensembles.arrays import Ensemble, import_treelite, just_below, read_treelite

ZERO = float(np.float32(1e-35))  # LightGBM reads whatever is no larger than this as 0
# A split's decision_type: bit 0 says that it is categorical, and bits 2 and 3 what counts as missing.
IS_CATEGORICAL, MISSING, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 12, 4, 8


def read_lightgbm(fitted: Any) -> Ensemble:
    import lightgbm

    booster = fitted.booster_ if isinstance(fitted, lightgbm.LGBMModel) else fitted
    if not isinstance(booster, lightgbm.Booster):
        raise TypeError(f"from_ensemble takes a LightGBM Booster or estimator, got {type(fitted).__name__}")
    # Up to the best iteration, as in `predict`. After the trees come lines of `column=importance`, and a column can
    # have the name of one of a tree's own fields.
    text = "".join(booster.model_to_string().partition("\nend of trees\n")[:2])
    if re.search(r"^is_linear=1", text, re.MULTILINE):
        raise ValueError("linear leaves (LightGBM's linear_tree) cannot be reproduced")

    feature, decision = _numbers("split_feature", text), _numbers("decision_type", text)
    rule = decision & (MISSING | IS_CATEGORICAL)
    zero_is_gap = np.unique(feature[rule == ZERO_IS_MISSING])
    categorical = np.unique(feature[decision & IS_CATEGORICAL > 0])
    if np.isin(feature[rule == NAN_IS_MISSING], zero_is_gap).any() or np.isin(categorical, zero_is_gap).any():
        raise ValueError("zero_as_missing in only some of the trees cannot be reproduced")
    if np.isin(feature[decision & IS_CATEGORICAL == 0], categorical).any():
        raise ValueError("a column that is categorical in only some of the trees cannot be reproduced")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.txt")
        path.write_text(_for_treelite(text, booster.num_model_per_iteration()), encoding="utf-8", newline="\n")
        ensemble = read_treelite(import_treelite().frontend.load_lightgbm_model(path))
    threshold = ensemble.threshold
    threshold[(threshold >= 0) & (threshold < ZERO)] = ZERO
    threshold[(threshold < 0) & (threshold >= -ZERO)] = just_below(-ZERO)
    ensemble.recoding += [(column, -ZERO, ZERO, np.nan) for column in zero_is_gap]
    # It cuts a category's fraction off, where the op rounds down.
    ensemble.recoding += [(column, -just_below(1.0), 0, 0) for column in categorical]
    return ensemble


def _numbers(key: str, text: str) -> np.ndarray:
    return np.array(" ".join(re.findall(rf"^{key}=(.*)$", text, re.MULTILINE)).split(), np.int64)


def _for_treelite(text: str, outputs: int) -> str:
    """With an objective that treelite knows, which changes no raw score, and NaN for zero as what is missing."""

    def with_nan_as_missing(line: re.Match[str]) -> str:
        kinds = map(int, line[1].split())
        edited = (kind ^ MISSING if kind & MISSING == ZERO_IS_MISSING else kind for kind in kinds)
        return "decision_type=" + " ".join(map(str, edited))

    objective = f"multiclass num_class:{outputs}" if outputs > 1 else "regression"
    # It refuses an "=" in a column's name, and a gain that is subnormal in fp32.
    text = re.sub(r"^(objective|feature_names|split_gain)=.*\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"^num_class=.*$", f"num_class={outputs}\nobjective={objective}", text, count=1, flags=re.MULTILINE)
    return re.sub(r"^decision_type=(.*)$", with_nan_as_missing, text, flags=re.MULTILINE)
