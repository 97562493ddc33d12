"""A table's columns as model features."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

MISSING = ""  # the category of an empty cell
EMPTY_TEXT = ("", "?")
# Only a column of numbers or dates takes these for gaps: "NA" and "None" can be real categories.
EMPTY_NUMBER = ("na", "n/a", "nan", "nat", "null", "none", "-", ".", "#n/a", "#div/0!", "#value!", "#ref!", "#num!")
CYCLE_DAYS = {"hour": 1.0, "weekday": 7.0, "season": 365.2425}
ALL_ONE_HOT = 64  # a column with more categories than this gets target rates...
COMMON_ONE_HOT = 16  # ...and a feature of their own for only this many
RATE_PRIOR_ROWS = 10
RATE_FOLDS = 10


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
        return cls(name, median, float(filled.mean()), float(filled.std()) or 1.0, bool(missing.any()), False)

    @property
    def widths(self) -> tuple[int, int]:
        return 1, int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        if not self.may_be_dates and holds_dates(column) and column.notna().any():
            raise ValueError(f"column {self.name!r} holds dates, and the model learnt from numbers there")
        self._standardise(as_numbers(self.name, column), numbers, flags)

    def _standardise(self, values: np.ndarray, numbers: np.ndarray, flags: np.ndarray) -> None:
        missing = np.isnan(values)
        numbers[:, 0] = squash((np.where(missing, self.median, values) - self.mean) / self.deviation)
        flags[:] = missing[:, None]


@dataclass(frozen=True)
class TimeColumn(NumberColumn):
    """The trend, as a number. Each cycle adds the place within it, on a line and on a circle."""

    cycles: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> TimeColumn:
        """A cycle counts if the dates span it and differ within it: a part of one would be a second trend."""
        days = as_numbers(name, column.dropna())
        spanned = [cycle for cycle, length in CYCLE_DAYS.items() if np.ptp(days) >= length * 0.9]
        cycles = [cycle for cycle in spanned if np.ptp(_phase(days, cycle)) > 0.01]
        return cls(**asdict(NumberColumn.fit(name, column)), cycles=cycles)

    @property
    def widths(self) -> tuple[int, int]:
        return 1 + 3 * len(self.cycles), int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        days = as_numbers(self.name, _as_dates(self.name, column))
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
        codes, categories = self._known(column)
        flags[:] = pd.Index(self.one_hot).get_indexer(categories)[codes, None] == np.arange(len(self.one_hot))
        if self.rates:
            unseen = [0.0] * numbers.shape[1]
            numbers[:] = np.array([self.rates.get(category, unseen) for category in categories])[codes]

    def unseen(self, column: pd.Series) -> np.ndarray:
        """Which rows hold a category that training never saw. A gap is none."""
        codes, categories = self._known(column)
        return ~pd.Index(categories).isin([MISSING, *(self.rates or self.one_hot)])[codes]

    def _known(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        """As `as_categories`, in training's spelling."""
        codes, categories = as_categories(column)
        known = list(self.rates or self.one_hot)
        found = find_spellings(categories.tolist(), known)
        return codes, [known[index] if index >= 0 else category for category, index in zip(categories, found)]

    def encode_out_of_fold(
        self, column: pd.Series, outcomes: np.ndarray, groups: np.ndarray | None, numbers: np.ndarray
    ) -> None:
        """Rates for the training rows, from other rows and groups alone: a row's own target must not be its input."""
        codes, categories = as_categories(column)
        units = np.arange(len(codes)) if groups is None else pd.factorize(groups)[0]
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % RATE_FOLDS
        for fold in range(RATE_FOLDS):
            inside = folds == fold
            numbers[inside] = _rates(codes[~inside], outcomes[~inside], len(categories))[codes[inside]]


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
                dropped[name] = "text that differs in almost every row"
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

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(sum(column.widths) for column in self.columns),)

    def spans(self) -> list[tuple[slice, slice]]:
        """Where each column's continuous and 0/1 features lie."""
        widths = np.array([column.widths for column in self.columns])
        ends = widths.cumsum(axis=0) + np.array([0, self.numbers])
        return [(slice(a - m, a), slice(b - n, b)) for (a, b), (m, n) in zip(ends.tolist(), widths.tolist())]

    def encode(
        self, table: pd.DataFrame, outcomes: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> np.ndarray:
        """Features [N, F]. Give `outcomes` and any `groups` for the rows that the encoder was fitted on."""
        absent = [column.name for column in self.columns if column.name not in table]
        if absent:
            raise ValueError(f"the model needs columns that are not there: {', '.join(absent)}")
        if twice := {*table.columns[table.columns.duplicated()]} & {column.name for column in self.columns}:
            raise ValueError(f"there is more than one column named {min(twice)!r}")
        features = np.empty((len(table), *self.shape), np.float32, order="F")
        for column, (numbers, flags) in zip(self.columns, self.spans()):
            column.encode(table[column.name], features[:, numbers], features[:, flags])
            if outcomes is not None and isinstance(column, CategoryColumn) and column.rates:
                column.encode_out_of_fold(table[column.name], outcomes, groups, features[:, numbers])
        return np.ascontiguousarray(features)


def squash(values: np.ndarray) -> np.ndarray:
    return values / np.hypot(1, values / 3)


def holds_dates(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) in ("date", "datetime", "datetime64")


def holds_numbers(column: pd.Series) -> bool:
    """By its type, or because only marks for gaps, such as "?", keep it from having such a type."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "biufMm" or pd.api.types.infer_dtype(column) in (
        "integer", "floating", "mixed-integer-float", "decimal", "boolean", "date", "datetime", "timedelta",
    ):  # fmt: skip
        return True
    texts = list(map(str, column.dropna().unique()))
    return any(map(is_gap, texts)) and not all(map(is_gap, texts)) and all(map(_is_number_or_gap, texts))


def as_numbers(name: str, column: pd.Series) -> np.ndarray:
    """float64, with NaN for missing values. Dates count days from 1970, and durations count days."""
    if holds_dates(column):
        column = pd.to_datetime(column, utc=True).dt.as_unit("us") - pd.Timestamp(0, unit="s", tz="UTC")
    elif column.dtype.kind not in "biufm":
        column = _without_gap_marks(column).infer_objects()
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    try:
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None
    if (np.abs(values) > 1e150).any():  # their squares would overflow
        raise ValueError(f"column {name!r} holds infinity or a number beyond 1e150")
    return values


def as_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and each code's text. 3 and 3.0 are one category, as a gap makes integers floats."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    merged, categories = pd.factorize(np.array([_category_text(value) for value in values], dtype=object))
    return merged[codes], categories


def find_spellings(texts: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each text's index in `known`, or -1.

    It also matches one that differs in case, closing punctuation or number format, if only one does.
    """
    exact = {text: index for index, text in enumerate(known)}
    loose: dict[str | Decimal, int] = {}
    for index, key in enumerate(() if exact.keys() >= set(texts) else map(_loose, known)):
        loose[key] = -1 if key in loose else index
    return np.array([exact[text] if text in exact else loose.get(_loose(text), -1) for text in texts], dtype=np.int64)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\xa0", " ")).strip()


def is_gap(text: str) -> bool:
    """Among numbers or dates."""
    return text.strip().lower() in EMPTY_TEXT + EMPTY_NUMBER


def _loose(text: str) -> str | Decimal:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip("'\"").rstrip(".,;") or text
    try:
        number = Decimal(re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", text))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text


def _is_number_or_gap(text: str) -> bool:
    """Digits with a leading zero are a code."""
    return is_gap(text) or bool(re.fullmatch(r" *-?(0|[1-9]\d*|\d*\.\d+)([eE][+-]?\d+)? *", text))


def _without_gap_marks(column: pd.Series) -> pd.Series:
    column = column.astype(object)
    return column.mask(column.isin([cell for cell in column.unique() if isinstance(cell, str) and is_gap(cell)]))


def _refuse_stray_text(name: str, column: pd.Series) -> None:
    """Measurements and dates must not be dropped for one word among them."""
    cells = column.dropna().tolist()
    words = [cell for cell in cells if isinstance(cell, str)]
    if pd.Series(words, dtype=object).drop_duplicates().str.fullmatch(r"-?\d*\.\d+").sum() > len(cells) / 2:
        words = [word for word in words if not _is_number_or_gap(word)]
    if 0 < len(words) < len(cells) / 5:
        raise ValueError(f"column {name!r} holds numbers or dates, but also {words[0]!r}. If it is a gap, make it NaN")


def _as_dates(name: str, column: pd.Series) -> pd.Series:
    """Text counts if it has the year first. Numbers never do: programs count days from different years."""
    if holds_dates(column):
        return column
    column = _without_gap_marks(column)
    texts = column.astype(str).where(column.notna(), "")
    dates = pd.to_datetime(texts.where(texts.str.match(r"\d{4}[-/]")), format="ISO8601", utc=True, errors="coerce")
    if len(others := column[dates.isna() & column.notna()]):
        raise ValueError(
            f"column {name!r} holds {others.iloc[0]!r}, and the model learnt from dates there. "
            "Give it dates, such as 2024-01-31"
        )
    return dates


def _phase(days: np.ndarray, cycle: str) -> np.ndarray:
    """From 0 to 1: from midnight, Monday or New Year, in UTC."""
    return (np.floor(days) + 3.5 if cycle == "weekday" else days) / CYCLE_DAYS[cycle] % 1


def _category_text(value: Any) -> str:
    """One spelling, whether the value came through our reader or the user's."""
    if pd.isna(value):
        return MISSING
    text = str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
    if (text := tidy(text)) in EMPTY_TEXT:
        return MISSING
    if whole := re.fullmatch(r"(-?\d+)\.0+", text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text  # spreadsheets save TRUE


def _rates(codes: np.ndarray, outcomes: np.ndarray, categories: int) -> np.ndarray:
    """Each category's mean outcome [categories, k], shrunk towards zero where it has few rows."""
    sums = np.stack([np.bincount(codes, outcome, categories) for outcome in outcomes.T], axis=1)
    return squash(2 * sums / (np.bincount(codes, minlength=categories)[:, None] + RATE_PRIOR_ROWS))
