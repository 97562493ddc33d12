"""What the test rows share with the training rows, and may owe their score to."""

import re
from typing import Any

import numpy as np
import pandas as pd

from neuroforest.training.column_kinds import holds_numbers
from neuroforest.training.copies import has_copy_in
from neuroforest.training.data import Dataset

_BEINGS = "account|client|customer|member|participant|patient|person|player|session|speaker|student|subject|user"
# The reader takes the first kind for categories. The second may also name a measurement, such as id_07.
IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|index|unnamed: 0)|.*[a-z]I[dD]")
LIKELY_IDENTIFIER_NAME = re.compile(rf"(?i)id[\W_].*|({_BEINGS})[\W_]?(id|no|nr|nbr|num|number|code|key|name|#)?")
LEAST_NAMED_VALUES = 10  # with fewer, a column such as region_id holds ordinary categories
LEAST_VALUES = 20
LEAST_EVIDENCE = 10  # test rows


def overlap_metrics(train: Dataset, test: Dataset) -> dict[str, Any]:
    """How many test rows are copies of training rows, and how many have each identifier's value in training too."""
    copied = has_copy_in(test.inputs, train.inputs)
    shared = {}
    if isinstance(train.inputs, pd.DataFrame) and isinstance(test.inputs, pd.DataFrame):
        for name in train.inputs.columns.intersection(test.inputs.columns):
            if rows := _rows_sharing_an_identifier(name, train, test, copied):
                shared[str(name)] = rows
    if train.group_labels is not None and train.groups is not None and test.groups is not None:
        in_both = int(np.isin(test.groups, train.groups).sum())
        shared |= {str(train.group_labels.name): in_both} if in_both else {}
    return {"copied_test_rows": int(copied.sum()), "shared_identifiers": shared}


def overlap_cautions(metrics: dict[str, Any]) -> list[str]:
    total = metrics["test_rows"]
    cautions = [
        f"{rows:,} of {total:,} test rows share their {name!r} with training rows. "
        f"If new rows will not, the score is too good: pass --group {_as_argument(name)}"
        + (" and no --test" if metrics["test_set_given"] else "")
        for name, rows in metrics.get("shared_identifiers", {}).items()
    ]
    if copied := metrics.get("copied_test_rows"):
        cautions.append(f"{copied:,} of {total:,} test rows have the same inputs as a training row")
    return cautions


def _as_argument(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else repr(name)


def _rows_sharing_an_identifier(name: Any, train: Dataset, test: Dataset, copied: np.ndarray) -> int:
    """0 unless the column is an identifier: by its name, or because its many values each carry their own target."""
    column, later = (pd.DataFrame(part.inputs, copy=False)[name] for part in (train, test))
    if column.dtype.kind in "bMm" or (column.dtype.kind == "f" and (column.iloc[:1000] % 1).any()):
        return 0
    numeric = holds_numbers(column)
    codes, values = pd.factorize(column, sort=numeric)
    found = pd.Index(np.asarray(values, object)).get_indexer(later.to_numpy(object))
    shared = found >= 0
    is_named = bool(IDENTIFIER_NAME.fullmatch(str(name)) or LIKELY_IDENTIFIER_NAME.fullmatch(str(name)))
    if is_named and len(values) >= LEAST_NAMED_VALUES:
        return int(shared.sum())
    if len(values) < (4 if is_named else LEAST_VALUES) or shared.mean() < 0.1:
        return 0
    rows = np.flatnonzero(codes >= 0)
    if not is_named and np.bincount(codes[rows]).max() > len(rows) / 5:  # a usual value, such as a home country
        return 0

    # Guess each test row's target from a training row with its value, and from one with another value. For numbers
    # that is the next one, which does as well if they are measurements.
    target_of_value = train.targets[rows[np.unique(codes[rows], return_index=True)[1]]]
    asked = shared & ~copied
    own = found[asked]
    step = 1 if numeric and not is_named else np.random.default_rng(0).integers(1, len(values), len(own))
    errors, other_errors = (
        (guess - test.targets[asked]) ** 2 if train.regression else guess != test.targets[asked]
        for guess in (target_of_value[own], target_of_value[(own + step) % len(values)])
    )
    # At a threshold the next number is wrong too, but for few values.
    wrong_values = len(np.unique(own[other_errors > 4 * errors]))
    is_evident = np.count_nonzero(other_errors) >= LEAST_EVIDENCE and wrong_values > len(np.unique(own)) / 5
    if train.regression:
        is_evident = is_evident and other_errors.mean() > train.targets.var() / 2
    return int(shared.sum()) if is_evident and errors.sum() < other_errors.sum() / 4 else 0
