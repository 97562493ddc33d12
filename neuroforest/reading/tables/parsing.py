"""Cells to values under one reading: a decimal mark, an order of dates, a date format, or true and false."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as substitute

from neuroforest.training.columns import as_numbers

MARKS, TRUTH = (".", ","), "true or false"
ORDERS = {"day first": r"\3-\2-\1\4", "month first": r"\3-\1-\2\4", "year first": r"\1-\2-\3\4"}
WORD_UNIT = r"\p{Zs}[^\d\p{Zs}\p{Sc}%()-]+$"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DAY_AND_MONTH = rf"(?:{_DAY}[- /]?{_MONTH}[-, /]*|{_MONTH}[- /]{_DAY}[-, /]+)"
NAMED_DATE = rf"([a-z]+,? )?({_DAY_AND_MONTH}\d\d(\d\d)?|\d{{4}}[- /]{_MONTH}[- /]{_DAY})((,| at)? \d\d?:.*)?"
# Hours east of Greenwich. A name that several zones share, such as CST or IST, is left out.
_ZONES = {"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "CET": 1, "CEST": 2, "JST": 9}
_SHORT_DATE = r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d|\d{4})($|[ T,].*)"
_ISO_DATE = r"^\d{4}[-/.](0?[1-9]|1[0-2])[-/.]\d\d?($|[ T,])"
_GROUPED = "|".join(rf"[1-9]\d?\d?({gap}\d\d\d?)*{gap}\d\d\d" for gap in (",", r"['\x{2019}]", r"\p{Zs}"))
_NUMBER = rf"^-?(({_GROUPED})(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?\d?)?)$"


def parse(cells: pa.Array, reading: str) -> np.ndarray:
    """float64, or datetime64 in UTC, with NaN or NaT where the reading gives no value."""
    if reading == TRUTH:
        return pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"])).cast(pa.float64()).to_numpy(False)
    if reading in MARKS:
        return _numbers(with_points(cells, reading))
    if reading in ORDERS:
        return _dates(cells, ORDERS[reading])
    stated = _timestamps(cells, matches(cells, r"\d"), reading)
    return np.where(np.isnat(stated), _timestamps(cells, matches(cells, _ISO_DATE), "ISO8601"), stated)


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The quick way, for typed cells and for text with nothing but finite numbers as programs write them."""
    if pa.types.is_temporal(cells.type):
        return as_numbers("", cells.to_pandas())
    with suppress(pa.ArrowInvalid):
        cells[:20].cast(pa.float64(), safe=False)  # failing on all of them takes long
        values = cells.cast(pa.float64(), safe=False).to_numpy(False)
        return values if cells.type != pa.string() or not np.isinf(values).any() else None
    return None


def with_points(cells: pa.Array, mark: str) -> pa.Array:
    """Decimal commas become points, and the points between thousands become apostrophes."""
    return cells if mark == "." else pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(False)


def _numbers(cells: pa.Array) -> np.ndarray:
    if (values := plain_numbers(cells)) is not None:
        return values
    cells = substitute(cells, rf"\p{{Zs}}*[\p{{Sc}}%]\p{{Zs}}*|{WORD_UNIT}|^\+", "")
    cells = substitute(cells, r"^\((.*)\)$|^(.*)-$|^\x{2212}", r"-\1\2")
    return pc.if_else(matches(cells, _NUMBER), substitute(cells, r"[^-+.\deE]", ""), None).cast("f8").to_numpy(False)


def _dates(cells: pa.Array, year_first: str) -> np.ndarray:
    """pandas never sees a date whose order is open: it would swap the day and month of one that does not fit."""
    for zone, hours in _ZONES.items() if matches(cells, " [A-Z]{2,3}T$").any() else ():
        cells = substitute(cells, f" {zone}$", f"{hours:+03}:00")
    cells = substitute(cells, _SHORT_DATE, year_first)
    cells = substitute(substitute(cells, r"^((69|[7-9]\d)-\d\d?-)", r"19\1"), r"^(\d\d-\d\d?-)", r"20\1")
    dates = _timestamps(cells, matches(cells, _ISO_DATE), "ISO8601")
    # Left to dateutil, a year's century would depend on today's date, and GMT+2 would lie west of Greenwich.
    for year, century in ((r"69|[7-9]\d", 19), (r"\d\d", 20)):
        cells = substitute(cells, rf"(?i)^((?:[a-z]+,? )?{_DAY_AND_MONTH})({year})($|[ ,])", rf"\1{century}\2\3")
    cells = substitute(cells, r"(?:GMT|UTC)([+-]\d)", r"\1")
    is_date = matches(cells, rf"(?i)^{NAMED_DATE}$|{_ISO_DATE} ?\d")
    for format in ("%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"):  # the last takes any, but slowly
        dates = np.where(np.isnat(dates), _timestamps(cells, is_date & np.isnat(dates), format), dates)
    return dates


def _timestamps(cells: pa.Array, where: np.ndarray, format: str) -> np.ndarray:
    dates = np.full(len(cells), np.datetime64("NaT", "us"))
    if where.any():
        found = pd.to_datetime(cells.filter(where).to_pylist(), format=format, utc=True, errors="coerce")
        dates[where] = found.tz_localize(None).as_unit("us")
    return dates
