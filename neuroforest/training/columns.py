"""A table's columns as model features. Pickles of release 0.1.0 name these classes, so they stay in this module."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from neuroforest.training.column_kinds import (
    as_categories,
    as_days,
    as_numbers,
    filled_cells,
    holds_dates,
    holds_numbers,
    is_all_different,
    refuse_dates,
    refuse_stray_text,
)
from neuroforest.training.frames import require_columns
from neuroforest.training.scaling import deviations, squash, standardised
from neuroforest.training.spellings import MISSING, Spellings

ALL_DIFFERENT = "text that differs in almost every row"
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
        return cls(name, median, float(filled.mean()), float(deviations(filled)) or 1.0, bool(missing.any()), False)

    @property
    def widths(self) -> tuple[int, int]:
        return 1, int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        if not self.may_be_dates:
            refuse_dates(self.name, column)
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
        days = as_days(column)
        days = days[~np.isnan(days)]
        spanned = [cycle for cycle, length in CYCLE_DAYS.items() if np.ptp(days) >= length * 0.9]
        cycles = [cycle for cycle in spanned if np.ptp(_phase(days, cycle)) > 0.01]
        return cls(**asdict(NumberColumn.fit(name, column)), cycles=cycles)

    @property
    def widths(self) -> tuple[int, int]:
        return 1 + 3 * len(self.cycles), int(self.flags_missing)

    def encode(self, column: pd.Series, numbers: np.ndarray, flags: np.ndarray) -> None:
        days = as_days(column)
        if np.isnan(days).any() and (others := filled_cells(column[np.isnan(days)])):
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
            if column.nunique(dropna=False) == 1 or column.isna().all():
                dropped[name] = "empty" if column.isna().all() else "constant"
            elif holds_dates(column):
                columns.append(TimeColumn.fit(name, column))
            elif holds_numbers(column):
                columns.append(NumberColumn.fit(name, column))
            elif is_all_different(column):
                refuse_stray_text(name, column)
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

    @cached_property
    def spans(self) -> list[tuple[slice, slice]]:
        """Where each column's continuous and 0/1 features lie."""
        widths = np.array([column.widths for column in self.columns])
        ends = widths.cumsum(axis=0) + np.array([0, self.numbers])
        return [(slice(a - m, a), slice(b - n, b)) for (a, b), (m, n) in zip(ends.tolist(), widths.tolist())]

    def encode(
        self, table: pd.DataFrame, outcomes: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> np.ndarray:
        """Features [N, F]. Give `outcomes` and any `groups` for the rows that the encoder was fitted on."""
        require_columns(table, [column.name for column in self.columns])
        features = np.empty((len(table), *self.shape), np.float32, order="F")
        for column, (numbers, flags) in zip(self.columns, self.spans):
            column.encode(table[column.name], features[:, numbers], features[:, flags])
            if outcomes is not None and isinstance(column, CategoryColumn) and column.rates:
                column.encode_out_of_fold(table[column.name], outcomes, groups, features[:, numbers])
        return np.ascontiguousarray(features)


def _phase(days: np.ndarray, cycle: str) -> np.ndarray:
    """From 0 to 1: from midnight, Monday or New Year, in UTC."""
    return (np.floor(days) + 3.5 if cycle == "weekday" else days) / CYCLE_DAYS[cycle] % 1


def _rates(codes: np.ndarray, outcomes: np.ndarray, categories: int) -> np.ndarray:
    """Each category's mean outcome [categories, k], shrunk towards zero where it has few rows."""
    sums = np.stack([np.bincount(codes, outcome, categories) for outcome in outcomes.T], axis=1)
    return squash(2 * sums / (np.bincount(codes, minlength=categories)[:, None] + RATE_PRIOR_ROWS))
