"""Labels that are spelt in more than one way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from neuroforest.training.spellings import Spellings


def match_labels(labels: np.ndarray, classes: Sequence[Any]) -> tuple[np.ndarray, dict[str, str], dict[str, int]]:
    """Each label's index in `classes`, or -1; the other spellings that were matched; the unknown labels' rows.

    A label matches a class that differs in case, closing punctuation or number format, if only one does.
    """
    codes, distinct = pd.factorize(labels)
    spellings, names = list(map(str, distinct)), list(map(str, classes))
    indices = Spellings(names).find(spellings)
    matched = {text: names[index] for text, index in zip(spellings, indices) if index >= 0 and text != names[index]}
    unknown = {text: rows for text, index, rows in zip(spellings, indices, np.bincount(codes).tolist()) if index < 0}
    return indices[codes], matched, unknown
