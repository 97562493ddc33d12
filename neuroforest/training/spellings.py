"""The text of one cell: whether it marks a gap, and which spellings mean the same."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

MISSING = ""  # the category of an empty cell
EMPTY_TEXT = ("", "?")
# Only a column of numbers or dates takes these for gaps: "NA" and "None" can be real categories.
EMPTY_NUMBER = ("na", "n/a", "nan", "nat", "null", "none", "-", ".", "#n/a", "#div/0!", "#value!", "#ref!", "#num!")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")  # as word processors curl them


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\xa0", " ")).strip()


def is_gap(text: str) -> bool:
    """Among numbers or dates."""
    return text.strip().lower() in EMPTY_TEXT + EMPTY_NUMBER


def category_text(value: Any) -> str:
    """One spelling, whether the value came through our reader or the user's."""
    text = tidy(str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value))
    if text in EMPTY_TEXT or pd.isna(value):
        return MISSING
    if whole := re.fullmatch(r"(-?\d+)\.0+", text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text  # spreadsheets save TRUE


def _loosened(text: str) -> str | Decimal:
    """The same whatever the case, closing punctuation or number format."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT).split())
    text = text.strip("'\"").rstrip(".,;") or text
    try:
        number = Decimal({"false": "0", "true": "1"}.get(text) or re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", text))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


class Spellings:
    """Finds a text among known ones, or the only one that is the same once both are `loosened`."""

    def __init__(self, known: Iterable[str], loosened: Callable[[str], Hashable] = _loosened) -> None:
        self.exact, self.loosened = {text: index for index, text in enumerate(known)}, loosened

    def find(self, texts: Iterable[str]) -> np.ndarray:
        """Each text's index, or -1."""
        exact = self.exact
        found = [exact[text] if text in exact else self._loose.get(self.loosened(text), -1) for text in texts]
        return np.array(found, dtype=np.int64)

    @cached_property
    def _loose(self) -> dict[Hashable, int]:
        loose: dict[Hashable, int] = {}
        for key, index in zip(map(self.loosened, self.exact), self.exact.values()):
            loose[key] = -1 if key in loose else index
        return loose
