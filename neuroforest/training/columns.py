"""A table's columns as model features."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

MISSING = ""  # the category of an empty cell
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

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> NumberColumn:
        values = as_numbers(name, column)
        missing = np.isnan(values)
        median = float(np.median(values[~missing]))
        filled = np.where(missing, median, values)
        return cls(name, median, float(filled.mean()), float(filled.std()) or 1.0, bool(missing.any()))

    @property
    def widths(self) -> tuple[int, int]:
        return 1, int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        values = as_numbers(self.name, column)
        missing = np.isnan(values)
        numbers[:, 0] = squash((np.where(missing, self.median, values) - self.mean) / self.deviation)
        flags[:] = missing[:, None]


@dataclass(frozen=True)
class CategoryColumn:
    """One-hot. With many categories, each is also described by how its rows' targets differ from the rest.

    A category that training never saw gives zeros.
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
        flags[:] = pd.Index(self.one_hot).get_indexer(categories)[codes, None] == np.arange(len(self.one_hot))
        if self.rates:
            unseen = [0.0] * numbers.shape[1]
            numbers[:] = np.array([self.rates.get(category, unseen) for category in categories])[codes]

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
            elif holds_numbers(column):
                columns.append(NumberColumn.fit(name, column))
            elif distinct > max(0.9 * len(column), 10):
                dropped[name] = "text that differs in almost every row"
            else:
                columns.append(CategoryColumn.fit(name, column, outcomes))
        if not columns:
            reasons = ", ".join(f"{name!r} is {reason}" for name, reason in list(dropped.items())[:5])
            raise ValueError(f"no column is left to learn from: {reasons or 'there is only the target'}")
        return cls(columns, dropped)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> TableEncoder:
        columns = [(CategoryColumn if "one_hot" in each else NumberColumn)(**each) for each in saved["columns"]]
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
        features = np.empty((len(table), *self.shape), np.float32, order="F")
        for column, (numbers, flags) in zip(self.columns, self.spans()):
            column.encode(table[column.name], features[:, numbers], features[:, flags])
            if outcomes is not None and isinstance(column, CategoryColumn) and column.rates:
                column.encode_out_of_fold(table[column.name], outcomes, groups, features[:, numbers])
        return np.ascontiguousarray(features)


def squash(values: np.ndarray) -> np.ndarray:
    return values / np.hypot(1, values / 3)


def holds_numbers(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return column.dtype.kind in "biufMm" or pd.api.types.infer_dtype(column) in (
        "integer", "floating", "mixed-integer-float", "decimal", "boolean", "date", "datetime",
    )  # fmt: skip


def as_numbers(name: str, column: pd.Series) -> np.ndarray:
    """float64, with NaN for missing values. Dates count days from 1970, and durations count days."""
    if pd.api.types.infer_dtype(column) in ("date", "datetime", "datetime64"):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    try:
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    except ValueError as error:
        raise ValueError(f"column {name!r} must hold numbers: {error}") from None
    if (np.abs(values) > 1e150).any():  # their squares would overflow
        raise ValueError(f"column {name!r} holds infinity or a number beyond 1e150")
    return values


def as_categories(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and each code's text. 3 and 3.0 are one category, as a gap makes integers floats."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    merged, categories = pd.factorize(np.array([_category_text(value) for value in values], dtype=object))
    return merged[codes], categories


def _category_text(value: Any) -> str:
    """One spelling, whether the value came through our reader or the user's."""
    if pd.isna(value):
        return MISSING
    text = str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
    text = unicodedata.normalize("NFC", text.replace("\xa0", " ")).strip()
    if text == "?":
        return MISSING
    if whole := re.fullmatch(r"(-?\d+)\.0+", text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text  # spreadsheets save TRUE


def _rates(codes: np.ndarray, outcomes: np.ndarray, categories: int) -> np.ndarray:
    """Each category's mean outcome [categories, k], shrunk towards zero where it has few rows."""
    sums = np.stack([np.bincount(codes, outcome, categories) for outcome in outcomes.T], axis=1)
    return squash(2 * sums / (np.bincount(codes, minlength=categories)[:, None] + RATE_PRIOR_ROWS))
