"""Any library's table or array as pandas' or NumPy's."""

from collections import Counter
from functools import lru_cache
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from neuroforest.training.data import Inputs


def as_table_or_array(inputs: Any) -> Inputs:
    """The one form in which rows reach a model: a pandas table with text for names, or an array of more axes."""
    if not isinstance(inputs, pd.DataFrame | np.ndarray):
        frame = nw.from_native(inputs, pass_through=True)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        if isinstance(frame, nw.DataFrame):
            inputs = frame.to_pandas()
        else:
            inputs = inputs.toarray() if hasattr(inputs, "toarray") else np.asarray(inputs)  # SciPy's sparse ones
    if not inputs.ndim:
        raise ValueError(f"the rows must be a data frame or an array, not {inputs.item()!r:.60}")
    if inputs.ndim != 2:
        return inputs
    if isinstance(inputs, np.ndarray):
        return pd.DataFrame(inputs, columns=numbered_names(inputs.shape[1]), copy=False)
    table = inputs if type(inputs) is pd.DataFrame else pd.DataFrame(inputs, copy=False)
    return table if table.columns.inferred_type == "string" else table.rename(columns=str)


@lru_cache(maxsize=4)
def numbered_names(count: int) -> pd.Index:
    """For columns that have none."""
    return pd.Index(map(str, range(count)))


def has_own_names(table: pd.DataFrame) -> bool:
    return table.columns.tolist() != numbered_names(table.shape[1]).tolist()


def require_columns(table: pd.DataFrame, needed: list[str]) -> None:
    names = Counter(table.columns.tolist())
    if absent := [name for name in needed if not names[name]]:
        raise ValueError(f"the model needs columns that are not there: {', '.join(absent)}")
    if twice := [name for name in needed if names[name] > 1]:
        raise ValueError(f"there is more than one column named {twice[0]!r}")
