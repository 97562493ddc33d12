"""What a pandas column holds, numbers, dates or categories, and its cells as those."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from neuroforest.training.spellings import category_text, is_gap

LARGEST_NUMBER = 1e150  # the square of a much larger one would overflow
FEW_ROWS = 32  # looking each up is quicker than finding the distinct ones
_NUMBER = re.compile(r" *-?(\d+|\d*\.\d+)([eE][+-]?\d+)? *")
_CODE = re.compile(r" *-?0\d")
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T][-+\d:.Z ]*)?$")


def holds_dates(column: pd.Series) -> bool:
    """By its type, or as text with the year first."""
    if column.dtype.kind in "biufmM":
        return column.dtype.kind == "M"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _has_date_type(column.dtype.categories)
    if _DATE.match(next((cell for cell in column if isinstance(cell, str) and not is_gap(cell)), "")):
        return not filled_cells(column[np.isnan(as_days(column))])
    return _has_date_type(column)


def holds_numbers(column: pd.Series) -> bool:
    """By its type, or as text that has marks for gaps, such as "?", or spells measurements."""
    if column.dtype.kind in "biufm" or holds_dates(column):
        return True
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if infer_dtype(column) in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "timedelta"):
        return True
    texts = set(map(str, column.dropna().unique()))
    if not all(_NUMBER.fullmatch(text) or is_gap(text) for text in texts) or all(map(is_gap, texts)):
        return False
    has_gap_marks = any(map(is_gap, texts)) and not any(map(_CODE.match, texts))
    return has_gap_marks or are_measurements(texts, column.count())


def are_measurements(texts: Collection[str], rows: int) -> bool:
    """Of a column's distinct numbers, held as text: are they too many to be categories, or many and not whole?"""
    if len(texts) <= 10 or any(map(_CODE.match, texts)):
        return False
    are_versions = any(text + "0" in texts for text in texts if "." in text)  # 3.10 is not 3.1
    return len(texts) > rows / 2 or (any(re.search(r"[.,]0*[1-9]", text) for text in texts) and not are_versions)


def is_all_different(column: pd.Series) -> bool:
    """Or so nearly that its values are no categories."""
    return column.nunique(dropna=False) > max(0.9 * len(column), 10)


def refuse_stray_text(name: str, column: pd.Series) -> None:
    """Measurements and dates must not be dropped for one word among them."""
    words = [word for word in _words(column) if not _DATE.match(word) and not is_gap(word)]
    if sum("." in word for word in set(filter(_NUMBER.fullmatch, words))) > column.count() / 2:
        words = [word for word in words if not _NUMBER.fullmatch(word)]
    if 0 < len(words) < column.count() / 5:
        raise ValueError(f"column {name!r} holds numbers or dates, but also {words[0]!r}. If it is a gap, make it NaN")


def refuse_dates(name: str, column: pd.Series) -> None:
    if holds_dates(column) and column.notna().any():
        raise ValueError(f"column {name!r} holds dates, and the model takes numbers there")


def as_numbers(name: str, column: pd.Series) -> np.ndarray:
    """float64, with NaN for missing values. Dates count days from 1970, and durations count days."""
    if holds_dates(column):
        return as_days(column)
    if column.dtype.kind not in "biufm":
        column = column.astype(object)
        column = column.mask(column.isin([*filter(is_gap, _words(column.unique()))])).infer_objects()
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    try:
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype != object
        values = column.values.astype(float, copy=False) if is_plain else column.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None
    if np.count_nonzero(abs(values) > LARGEST_NUMBER):
        raise ValueError(f"column {name!r} holds infinity or a number beyond 1e150")
    return values


def as_days(column: pd.Series) -> np.ndarray:
    """NaN for what is no date. A period counts as its start. No number does: programs count from different years."""
    if column.dtype.kind == "M" and not isinstance(column.dtype, pd.ArrowDtype):
        dates = column.to_numpy("M8[us]")
    elif _has_date_type(column.dropna().astype(object)):
        codes, cells = pd.factorize(column)
        stamps = [pd.Timestamp(getattr(cell, "start_time", cell)).to_datetime64() for cell in cells]
        dates = np.array([*stamps, "NaT"], "M8[us]")[codes]
    else:
        texts = column.astype(object).astype(str).where(lambda texts: texts.str.match(r"\d{4}[-/]", na=False))
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").to_numpy("M8[us]")
    return (dates - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def as_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and each code's text. 3 and 3.0 are one category, as a gap makes integers floats."""
    is_short = len(column) <= FEW_ROWS
    codes, values = (slice(None), column) if is_short else pd.factorize(column, use_na_sentinel=False)
    places: dict[str, int] = {}
    merged = [places.setdefault(category_text(value), len(places)) for value in values]
    return np.array(merged, dtype=np.intp)[codes], np.array(list(places), dtype=object)


def filled_cells(column: pd.Series) -> list[Any]:
    return [cell for cell in column.dropna().drop_duplicates().tolist() if not is_gap(str(cell))]


def _words(cells: Iterable[Any]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _has_date_type(cells: pd.Series | pd.Index) -> bool:
    return infer_dtype(cells) in ("date", "datetime", "datetime64", "period")
