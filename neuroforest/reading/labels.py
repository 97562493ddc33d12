"""Labels that are spelt in more than one way."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd


def match_labels(labels: np.ndarray, classes: Sequence[Any]) -> tuple[np.ndarray, dict[str, str], dict[str, int]]:
    """Each label's index in `classes`, or -1; the other spellings that were matched; the unknown labels' rows.

    A label matches a class that differs in case, closing punctuation or number format, if only one does.
    """
    exact = {str(label): index for index, label in enumerate(classes)}
    loose = defaultdict(list)
    for index, label in enumerate(classes):
        loose[_loose(str(label))].append(index)

    codes, spellings = pd.factorize(labels)
    indices, matched, unknown = [], {}, {}
    for spelling, rows in zip(map(str, spellings), np.bincount(codes).tolist()):
        candidates = [exact[spelling]] if spelling in exact else loose[_loose(spelling)]
        indices.append(candidates[0] if len(candidates) == 1 else -1)
        if len(candidates) != 1:
            unknown[spelling] = rows
        elif spelling not in exact:
            matched[spelling] = str(classes[candidates[0]])
    return np.array(indices, dtype=np.int64)[codes], matched, unknown


def _loose(label: str) -> str | Decimal:
    text = " ".join(label.casefold().split()).strip("'\"").rstrip(".,;")
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    return number if number.is_finite() else text
