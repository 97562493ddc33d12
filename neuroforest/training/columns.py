"""A table's columns as model features."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

MISSING = ""  # the category of an empty cell
ALL_DIFFERENT = "text that differs in almost every row"
EMPTY_TEXT = ("", "?")
# Only a column of numbers or dates takes these for gaps: "NA" and "None" can be real categories.
EMPTY_NUMBER = ("na", "n/a", "nan", "nat", "null", "none", "-", ".", "#n/a", "#div/0!", "#value!", "#ref!", "#num!")
CYCLE_DAYS = {"hour": 1.0, "weekday": 7.0, "season": 365.2425}
ALL_ONE_HOT = 64  # a column with more categories than this gets target rates...
COMMON_ONE_HOT = 16  # ...and a feature of their own for only this many
RATE_PRIOR_ROWS = 10
RATE_FOLDS = 10
LARGEST_NUMBER = 1e150  # the square of a much larger one would overflow
FEW_ROWS = 32  # looking each up is quicker than finding the distinct ones
_NUMBER = re.compile(r" *-?(\d+|\d*\.\d+)([eE][+-]?\d+)? *")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")  # as word processors curl them
_CODE = re.compile(r" *-?0\d")
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T][-+\d:.Z ]*)?$")


@dataclass(frozen=True)
class NumberColumn:
    """Standardised, with outliers squashed to within 3. Missing values get the median and a flag."""

    name: str
    median: float
    mean: float
    deviation: float
    flags_missing: bool
    may_be_dates: bool = True  # format version 1 did not say

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> NumberColumn:
        values = as_numbers(name, column)
        missing = np.isnan(values)
        median = float(np.median(values[~missing]))
        filled = np.where(missing, median, values)
        return cls(name, median, float(filled.mean()), float(deviations(filled)) or 1.0, bool(missing.any()), False)

    @property
    def widths(self) -> tuple[int, int]:
        return 1, int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        if not self.may_be_dates and holds_dates(column) and column.notna().any():
            raise ValueError(f"column {self.name!r} holds dates, and the model learnt from numbers there")
        self._standardise(as_numbers(self.name, column), numbers, flags)

    def _standardise(self, values: np.ndarray, numbers: np.ndarray, flags: np.ndarray) -> None:
        numbers[:, 0] = standardised(values, self.median, self.mean, self.deviation)
        flags[:] = np.isnan(values)[:, None]


@dataclass(frozen=True)
class TimeColumn(NumberColumn):
    """The trend, as a number. Each cycle adds the place within it, on a line and on a circle."""

    cycles: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> TimeColumn:
        """A cycle counts if the dates span it and differ within it: a part of one would be a second trend."""
        days = _as_days(column)
        days = days[~np.isnan(days)]
        spanned = [cycle for cycle, length in CYCLE_DAYS.items() if np.ptp(days) >= length * 0.9]
        cycles = [cycle for cycle in spanned if np.ptp(_phase(days, cycle)) > 0.01]
        return cls(**asdict(NumberColumn.fit(name, column)), cycles=cycles)

    @property
    def widths(self) -> tuple[int, int]:
        return 1 + 3 * len(self.cycles), int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        days = _as_days(column)
        if np.isnan(days).any() and (others := _filled(column[np.isnan(days)])):
            raise ValueError(
                f"column {self.name!r} holds {others[0]!r}, and the model learnt from dates there. "
                "Give it dates, such as 2024-01-31"
            )
        self._standardise(days, numbers, flags)
        for index, cycle in enumerate(self.cycles):
            phase = _phase(days, cycle)
            places = [12**0.5 * (phase - 0.5), *(2**0.5 * wave(2 * np.pi * phase) for wave in (np.sin, np.cos))]
            numbers[:, 1 + 3 * index : 4 + 3 * index] = np.nan_to_num(np.stack(places, axis=1))


@dataclass(frozen=True)
class CategoryColumn:
    """One-hot. With many categories, each is also described by how its rows' targets differ from the rest.

    A category that training never saw, in any spelling, gives zeros.
    """

    name: str
    one_hot: list[str]
    rates: dict[str, list[float]]

    @classmethod
    def fit(cls, name: str, column: pd.Series, outcomes: np.ndarray) -> CategoryColumn:
        codes, categories = as_categories(column)
        counts = np.bincount(codes)
        by_count = sorted(range(len(counts)), key=lambda code: (-counts[code], categories[code]))
        if len(categories) <= ALL_ONE_HOT:
            return cls(name, categories[by_count].tolist(), {})
        rates = _rates(codes, outcomes, len(categories)).round(5)
        return cls(name, categories[by_count[:COMMON_ONE_HOT]].tolist(), dict(zip(categories, rates.tolist())))

    @property
    def widths(self) -> tuple[int, int]:
        return len(next(iter(self.rates.values()), [])), len(self.one_hot)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        codes, categories = as_categories(column)
        found = self._spellings.find(categories)[codes]
        flags[:] = found[:, None] == np.arange(len(self.one_hot))
        if self.rates:
            numbers[:] = self._rate_rows[found]

    def unseen(self, column: pd.Series) -> np.ndarray:
        """Which rows hold a category that training never saw. A gap is none."""
        codes, categories = as_categories(column)
        return ((self._spellings.find(categories) < 0) & (categories != MISSING))[codes]

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(list(dict.fromkeys([*self.one_hot, *self.rates])))

    @cached_property
    def _rate_rows(self) -> np.ndarray:
        return np.array([*map(self.rates.get, self._spellings.exact), [0.0] * self.widths[0]], np.float32)

    def encode_out_of_fold(
        self,
        column: pd.Series,
        outcomes: np.ndarray,
        groups: np.ndarray | None,
        numbers: np.ndarray,
        counted: np.ndarray | bool = True,
    ) -> None:
        """Rates for the training rows, from other rows and groups alone: a row's own target must not be its input.

        Only the targets of the `counted` rows go into any rate.
        """
        codes, categories = as_categories(column)
        units = np.arange(len(codes)) if groups is None else pd.factorize(groups)[0]
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % RATE_FOLDS
        for fold in range(RATE_FOLDS):
            inside = folds == fold
            others = ~inside & counted
            numbers[inside] = _rates(codes[others], outcomes[others], len(categories))[codes[inside]]


Column = NumberColumn | CategoryColumn


@dataclass(frozen=True)
class TableEncoder:
    """Every column's continuous features, then every column's 0/1 features."""

    columns: list[Column]
    dropped: dict[str, str]  # the reason, by name

    @classmethod
    def fit(cls, table: pd.DataFrame, outcomes: np.ndarray) -> TableEncoder:
        """`outcomes` [N, k] are the standardised targets or class indicators."""
        columns: list[Column] = []
        dropped = {}
        for name, column in table.items():
            distinct = column.nunique(dropna=False)
            if distinct == 1 or column.isna().all():
                dropped[name] = "empty" if column.isna().all() else "constant"
            elif holds_dates(column):
                columns.append(TimeColumn.fit(name, column))
            elif holds_numbers(column):
                columns.append(NumberColumn.fit(name, column))
            elif distinct > max(0.9 * len(column), 10):
                _refuse_stray_text(name, column)
                dropped[name] = ALL_DIFFERENT
            else:
                columns.append(CategoryColumn.fit(name, column, outcomes))
        if not columns:
            reasons = ", ".join(f"{name!r} is {reason}" for name, reason in list(dropped.items())[:5])
            raise ValueError(f"no column is left to learn from: {reasons or 'there is only the target'}")
        return cls(columns, dropped)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> TableEncoder:
        columns: list[Column] = [
            (CategoryColumn if "one_hot" in each else TimeColumn if "cycles" in each else NumberColumn)(**each)
            for each in saved["columns"]
        ]
        return cls(columns, saved["dropped"])

    @property
    def numbers(self) -> int:
        return sum(column.widths[0] for column in self.columns)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (sum(sum(column.widths) for column in self.columns),)

    def spans(self) -> list[tuple[slice, slice]]:
        """Where each column's continuous and 0/1 features lie."""
        return self._spans

    @cached_property
    def _spans(self) -> list[tuple[slice, slice]]:
        widths = np.array([column.widths for column in self.columns])
        ends = widths.cumsum(axis=0) + np.array([0, self.numbers])
        return [(slice(a - m, a), slice(b - n, b)) for (a, b), (m, n) in zip(ends.tolist(), widths.tolist())]

    def encode(
        self, table: pd.DataFrame, outcomes: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> np.ndarray:
        """Features [N, F]. Give `outcomes` and any `groups` for the rows that the encoder was fitted on."""
        names = Counter(table.columns.tolist())
        if absent := [column.name for column in self.columns if not names[column.name]]:
            raise ValueError(f"the model needs columns that are not there: {', '.join(absent)}")
        if twice := [column.name for column in self.columns if names[column.name] > 1]:
            raise ValueError(f"there is more than one column named {twice[0]!r}")
        features = np.empty((len(table), *self.shape), np.float32, order="F")
        for column, (numbers, flags) in zip(self.columns, self._spans):
            column.encode(table[column.name], features[:, numbers], features[:, flags])
            if outcomes is not None and isinstance(column, CategoryColumn) and column.rates:
                column.encode_out_of_fold(table[column.name], outcomes, groups, features[:, numbers])
        return np.ascontiguousarray(features)


class Spellings:
    """Finds a text among known ones, or the only one that differs in case, closing punctuation or number format."""

    def __init__(self, known: Iterable[str]) -> None:
        self.exact = {text: index for index, text in enumerate(known)}

    def find(self, texts: Iterable[str]) -> np.ndarray:
        """Each text's index, or -1."""
        found = [self.exact[text] if text in self.exact else self._loose.get(_loose(text), -1) for text in texts]
        return np.array(found, dtype=np.int64)

    @cached_property
    def _loose(self) -> dict[str | Decimal, int]:
        loose: dict[str | Decimal, int] = {}
        for key, index in zip(map(_loose, self.exact), self.exact.values()):
            loose[key] = -1 if key in loose else index
        return loose


def deviations(values: np.ndarray) -> np.ndarray:
    """Standard deviations along the first axis, also of numbers whose squares would vanish or overflow."""
    _, exponents = np.frexp(np.abs(values).max(axis=0))
    return np.ldexp(np.ldexp(values, -exponents).std(axis=0), exponents)


def standardised(values: np.ndarray, median: Any, mean: Any, deviation: Any) -> np.ndarray:
    """Each of the three is a number, or has one for each column of `values`."""
    return squash((np.where(np.isnan(values), median, values) - mean) / deviation)


def squash(values: np.ndarray) -> np.ndarray:
    return values / np.hypot(1, values / 3)


def holds_dates(column: pd.Series) -> bool:
    """By its type, or as text with the year first."""
    if column.dtype.kind in "biufmM":
        return column.dtype.kind == "M"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _has_date_type(column.dtype.categories)
    if _DATE.match(next((cell for cell in column if isinstance(cell, str) and not is_gap(cell)), "")):
        return not _filled(column[np.isnan(_as_days(column))])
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


def as_numbers(name: str, column: pd.Series) -> np.ndarray:
    """float64, with NaN for missing values. Dates count days from 1970, and durations count days."""
    if holds_dates(column):
        return _as_days(column)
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


def as_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and each code's text. 3 and 3.0 are one category, as a gap makes integers floats."""
    is_short = len(column) <= FEW_ROWS
    codes, values = (slice(None), column) if is_short else pd.factorize(column, use_na_sentinel=False)
    places: dict[str, int] = {}
    merged = [places.setdefault(category_text(value), len(places)) for value in values]
    return np.array(merged, dtype=np.intp)[codes], np.array(list(places), dtype=object)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\xa0", " ")).strip()


def is_gap(text: str) -> bool:
    """Among numbers or dates."""
    return text.strip().lower() in EMPTY_TEXT + EMPTY_NUMBER


def _loose(text: str) -> str | Decimal:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT).split())
    text = text.strip("'\"").rstrip(".,;") or text
    try:
        number = Decimal({"false": "0", "true": "1"}.get(text) or re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", text))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def _words(cells: Iterable[Any]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def _filled(column: pd.Series) -> list[Any]:
    return [cell for cell in column.dropna().drop_duplicates().tolist() if not is_gap(str(cell))]


def _refuse_stray_text(name: str, column: pd.Series) -> None:
    """Measurements and dates must not be dropped for one word among them."""
    words = [word for word in _words(column) if not _DATE.match(word) and not is_gap(word)]
    if sum("." in word for word in set(filter(_NUMBER.fullmatch, words))) > column.count() / 2:
        words = [word for word in words if not _NUMBER.fullmatch(word)]
    if 0 < len(words) < column.count() / 5:
        raise ValueError(f"column {name!r} holds numbers or dates, but also {words[0]!r}. If it is a gap, make it NaN")


def _has_date_type(cells: pd.Series | pd.Index) -> bool:
    return infer_dtype(cells) in ("date", "datetime", "datetime64", "period")


def _as_days(column: pd.Series) -> np.ndarray:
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


def _phase(days: np.ndarray, cycle: str) -> np.ndarray:
    """From 0 to 1: from midnight, Monday or New Year, in UTC."""
    return (np.floor(days) + 3.5 if cycle == "weekday" else days) / CYCLE_DAYS[cycle] % 1


def category_text(value: Any) -> str:
    """One spelling, whether the value came through our reader or the user's."""
    text = tidy(str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value))
    if text in EMPTY_TEXT or pd.isna(value):
        return MISSING
    if whole := re.fullmatch(r"(-?\d+)\.0+", text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text  # spreadsheets save TRUE


def _rates(codes: np.ndarray, outcomes: np.ndarray, categories: int) -> np.ndarray:
    """Each category's mean outcome [categories, k], shrunk towards zero where it has few rows."""
    sums = np.stack([np.bincount(codes, outcome, categories) for outcome in outcomes.T], axis=1)
    return squash(2 * sums / (np.bincount(codes, minlength=categories)[:, None] + RATE_PRIOR_ROWS))
