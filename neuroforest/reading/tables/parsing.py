"""Cells to values under one reading: a decimal mark, an order of dates, a date format, or true and false."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as substitute

from neuroforest.training.column_kinds import as_numbers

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


def parse(cells: pa.Array, reading: str, first_year: int | None = None) -> np.ndarray:
    """float64, or datetime64 in UTC, with NaN or NaT where the reading gives no value."""
    if reading == TRUTH:
        return pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"])).cast(pa.float64()).to_numpy(False)
    if reading in MARKS:
        return _numbers(_with_points(cells, reading))
    if reading in ORDERS:
        dates, is_short = _dates(cells, ORDERS[reading])
    else:
        dates = _timestamps(cells, matches(cells, r"\d"), reading)
        is_short = ~np.isnat(dates) & ("%y" in reading)
        dates = np.where(np.isnat(dates), _timestamps(cells, matches(cells, _ISO_DATE), "ISO8601"), dates)
    months, first = dates.astype("M8[M]"), np.datetime64(f"{first_year or 1969:04}", "M")
    return np.where(is_short, first + (months - first).astype(int) % 1200 + (dates - months), dates)


def plain_numbers(cells: pa.Array, mark: str = ".") -> np.ndarray | None:
    """The quick way, for typed cells and for text with nothing but finite numbers as programs write them."""
    if pa.types.is_temporal(cells.type):
        return as_numbers("", cells.to_pandas(date_as_object=False))
    if cells.type == pa.string() and mark != ".":
        return plain_numbers(_with_points(cells, mark)) if mark == "," else None
    with suppress(pa.ArrowInvalid):
        cells[:20].cast(pa.float64(), safe=False)  # failing on all of them takes long
        values = cells.cast(pa.float64(), safe=False).to_numpy(False)
        return values if cells.type != pa.string() or not np.isinf(values).any() else None
    return None


def _with_points(cells: pa.Array, mark: str) -> pa.Array:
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


def _dates(cells: pa.Array, year_first: str) -> tuple[np.ndarray, np.ndarray]:
    """The dates, and which had a year of two digits.

    pandas never sees a date whose order or century is open: it would swap the day and month of one that does not fit,
    and choose the century by today's date.
    """
    for zone, hours in _ZONES.items() if matches(cells, " [A-Z]{2,3}T$").any() else ():
        cells = substitute(cells, f" {zone}$", f"{hours:+03}:00")
    cells = substitute(cells, r"(?:GMT|UTC)([+-]\d)", r"\1")  # dateutil would put GMT+2 west of Greenwich
    short = substitute(cells, _SHORT_DATE, year_first)
    cells = substitute(short, rf"(?i)^(\d\d-\d\d?-)|^((?:[a-z]+,? )?{_DAY_AND_MONTH})(\d\d(?:$|[ ,]))", r"\220\1\3")
    dates = _timestamps(cells, matches(cells, _ISO_DATE), "ISO8601")
    is_date = matches(cells, rf"(?i)^{NAMED_DATE}$|{_ISO_DATE} ?\d")
    for format in ("%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed"):  # the last takes any, but slowly
        dates = np.where(np.isnat(dates), _timestamps(cells, is_date & np.isnat(dates), format), dates)
    return dates, pc.not_equal(cells, short).fill_null(False).to_numpy(False)


def _timestamps(cells: pa.Array, where: np.ndarray, format: str) -> np.ndarray:
    """pandas 2 knows only the years 1677 to 2262, so others are moved by the calendar's cycles of 400 years."""
    dates = np.full(len(cells), np.datetime64("NaT", "us"))
    if where.any():
        texts, cycles = cells.filter(where).to_pylist(), np.zeros(where.sum(), int)
        for at in np.flatnonzero(matches(cells, r"^(0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d[-/.]")[where]):
            cycles[at], year = divmod(int(texts[at][:4]) - 1800, 400)
            texts[at] = f"{1800 + year}{texts[at][4:]}"
        found = pd.to_datetime(texts, format=format, utc=True, errors="coerce")
        dates[where] = found.tz_localize(None).as_unit("us").to_numpy() + cycles * np.timedelta64(146_097, "D")
    return dates
