"""What one column's cells mean, judged from all of them and from no other column.

A reading is a decimal mark, an order of day, month and year, a stated date format, or true and false.
A column starts with every reading, and keeps those under which each of its cells has a value.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from neuroforest.reading.tables.source import FileFormat
from neuroforest.training.columns import EMPTY_NUMBER, EMPTY_TEXT, as_numbers, tidy
from neuroforest.training.data import Layout

MARKS, TRUTH = (".", ","), "true or false"
ORDERS = {"day first": r"\3-\2-\1\4", "month first": r"\3-\1-\2\4", "year first": r"\1-\2-\3\4"}
SPELLINGS = {".": ("1234.5", "1,234.5"), ",": ("1234,5", "1.234,5")}  # without and with thousands
ZERO_DECIMALS = re.compile(r"(?<=\d)[.,]0+$")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
NAMED_DATE = rf"([a-z]+,? )?({_DAY}[- /]?{_MONTH}[-, /]*|{_MONTH}[- ]{_DAY}[-, ]+)(\d\d){{1,2}}(,? \d\d?:.*)?"
_SHORT_DATE = r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d|\d{4})($|[ T,].*)"
_ISO_DATE = r"^\d{4}[-/.](0?[1-9]|1[0-2])[-/.]\d\d?($|[ T,])"
_SIGN = r"[ \p{Zs}]*[\p{Sc}%][ \p{Zs}]*"
_WORD = r"\p{Zs}[^\d\p{Zs}\p{Sc}%()-]+$"
_GROUPED = "|".join(rf"[1-9]\d?\d?({gap}\d\d\d?)*{gap}\d\d\d" for gap in (",", r"['\x{2019}]", r"\p{Zs}"))
_NUMBER = rf"^-?(({_GROUPED})(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?\d?)?)$"
_NOT_THOUSANDS = re.compile(r"-?(\d*([.,])(\d\d?|\d{4,})|0([.,])\d+)")


class ColumnReader:
    """Is shown every cell by `survey`, chooses a reading in `settle`, and then gives the `values`."""

    def __init__(self, name: str, format: FileFormat, is_text: bool) -> None:
        self.name, self.format, self.is_text = name, format, is_text
        readings = [format.date_format, *(format.decimal or MARKS), *ORDERS, TRUTH]
        self.sums = dict.fromkeys(filter(None, readings), 0.0)  # of the values, under each reading that still fits
        self.filled = 0
        self.units: dict[str, str] = {}  # each with a cell that has it
        self.marks: set[str] = set()  # those that occur
        self.doubt = ""  # a cell on which the readings differ
        self.like_thousands = False  # 950 beside 1.200: decimals would be 950.000 or 1.2
        self.stray, self.is_mostly_values = "", False  # the cell that left no reading
        self.likeliest = format.decimal or "."  # the reading that fits most cells
        self.reading: str | None = None

    def survey(self, cells: pa.ChunkedArray) -> None:
        if not self.sums or cells.null_count == len(cells):
            return
        if not has_quantities(cells):
            for match in filter(None, map(_NOT_THOUSANDS.fullmatch, cells[:20].drop_null().to_pylist())):
                self._keep(match[2] or match[4])
        values = _plain_numbers(cells)
        has_points = values is None or (not has_quantities(cells) and _any(cells, r"\."))
        if values is None or (has_points and list(self.sums) != ["."]) or np.isnan(values).all():
            return self._survey_text(cells.cast(pa.string()))
        self.sums = {mark: self.sums[mark] + np.nansum(values) for mark in MARKS if mark in self.sums}
        self.filled += len(cells) - cells.null_count
        self.marks.update("." if has_points or np.nansum(values % 1) else "")
        self.stray = self.stray if self.sums else str(cells.drop_null()[0])
        if "" not in self.units and np.nan_to_num(values).any():
            self.units[""] = str(cells[np.nanargmax(abs(values))])

    def is_sum(self, cell: pa.ChunkedArray) -> list[bool]:
        """Is this one cell the sum of the surveyed ones? The answer is in a list, which is empty for no number."""
        values = {mark: self.values(cell, mark)[0] for mark in MARKS if mark in self.sums and not _holds_dates(cell)}
        sums = [abs(v) > 1 and abs(v - self.sums[m]) < abs(v) / 1000 for m, v in values.items() if not np.isnan(v)]
        return [any(sums)] if sums else []

    def settle(self, required: bool, delimiter: str | None, like: str | None, layout: Layout | None) -> bool:
        """Does it hold numbers or dates? It must if `required`, or if it is `like` that column of `layout`."""
        required = required or like is not None
        readings = [each for each in self.sums if required or not (each == TRUTH or (self.is_text and each in MARKS))]
        if not readings and (required or (self.is_mostly_values and not self.is_text)):
            raise self.refusal(
                f"holds {self.stray!r}, which is no number or date like the rest. Pass --missing {self.stray!r} if "
                "that marks a gap, --date-format if it is a date, --skip-rows or --header if it is a heading"
                + ("" if required else f", or --categorical {self.name!r} if the values are categories")
            )
        if readings and len(units := set(self.units) - ({""} if _is_currency(self.unit) else set())) > 1:
            cells = " and ".join(repr(self.units[unit]) for unit in sorted(units)[:2])
            raise self.refusal(f"mixes units, as in {cells}. Use one, or pass --categorical {self.name!r}")
        if layout and layout.units is not None and like is not None and self.units:
            unit, known = self.unit, layout.units.get(like, "")
            if unit != known and (known == "%" if not unit else known or not _is_currency(unit)):
                had = repr(known) if known else "no unit"
                raise self.refusal(f"has {self.units[unit]!r}, where training had {had}. Write it as it was then")
        if len(readings) > 1 and self.doubt and readings[0] != self.format.date_format:
            spelling = (layout.spellings or {}).get(like or "") if layout else None
            readings = [self._choose(readings, spelling, delimiter, bool(layout and layout.delimiter == delimiter))]
        self.reading = readings[0] if readings else None
        return bool(readings)

    @property
    def unit(self) -> str:
        return max(self.units, default="")

    @property
    def spelling(self) -> str | None:
        """What the cells have shown of the settled reading, for a later file that cannot tell."""
        if self.reading in MARKS and (self.marks or self.format.decimal):
            return SPELLINGS[self.reading][bool(self.marks - {self.reading} or self.format.decimal)]
        return self.reading if self.reading in ORDERS and len(self.sums) == 1 else None

    def values(self, cells: pa.ChunkedArray, reading: str | None = None) -> np.ndarray:
        """Numbers as float64, or dates as datetime64 in UTC."""
        reading = reading or self.reading or "."
        if _holds_dates(cells):
            return cells.cast(pa.timestamp("us"), safe=False).to_numpy()
        values = _plain_numbers(cells) if reading == "." or has_quantities(cells) else None
        if values is None:
            values = self._parse(_without_gaps(cells.cast(pa.string()), self.format.missing), reading)
        for text in self.format.missing if values.dtype.kind == "f" else ():
            with suppress(ValueError):  # -999 is also -999.0
                values = np.where(values == float(text.replace(",", ".")), np.nan, values)
        return values

    def text(self, cells: pa.ChunkedArray) -> np.ndarray:
        """Strings, and None for gaps."""
        is_spelt_alike = cells.type == pa.float64() or _holds_dates(cells)  # by Python and in a user's frames
        cells = cells if is_spelt_alike else cells.cast(pa.string())
        coded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        gaps = {ZERO_DECIMALS.sub("", text) for text in (*EMPTY_TEXT, *self.format.missing)}
        tidied = ("" if pd.isna(cell) else tidy(str(cell)) for cell in coded.dictionary.to_pylist())
        texts = [None if ZERO_DECIMALS.sub("", text) in gaps else text for text in tidied]
        return np.array(texts, dtype=object)[coded.indices.to_numpy()]

    def refusal(self, problem: str) -> ValueError:
        return ValueError(f"column {self.name!r} {problem}")

    def _keep(self, reading: str) -> None:
        if reading in self.sums:
            self.sums = {reading: self.sums[reading]}

    def _survey_text(self, cells: pa.ChunkedArray) -> None:
        counted = pc.value_counts(_without_gaps(cells, self.format.missing).drop_null())
        distinct, counts = counted.field("values"), counted.field("counts").to_numpy()
        if not len(distinct):
            return
        values = {reading: self._parse(distinct, reading) for reading in self.sums}
        fits = {reading: pd.notna(each) for reading, each in values.items()}
        best = self.likeliest = max(fits, key=lambda reading: counts[fits[reading]].sum())
        if best in MARKS:
            numbers = distinct.filter(fits[best] & (values[best] != 0))
            units = _replace(numbers, r"\d[eE]|[-+\d.,'()\p{Zs}\x{2019}\x{2212}]", "")
            for unit in pc.unique(units).to_pylist():
                self.units.setdefault(unit, numbers[pc.index(units, unit).as_py()].as_py())
            self.marks.update(mark for mark in MARKS if _any(distinct, re.escape(mark)))
            self.like_thousands |= _any(distinct, r"\.\d\d0$") and _any(distinct, r"^-?[1-9]\d*$")
        self.filled += counts[fits[best]].sum()
        total = {reading: each @ counts if reading in MARKS else 0 for reading, each in values.items()}
        self.sums = {reading: self.sums[reading] + total[reading] for reading in fits if fits[reading].all()}
        if not self.sums:
            words = ~fits[best]
            self.stray = distinct[words.argmax()].as_py()
            is_heading = not words.all() and counts[words].sum() <= 3 and words[: counts[words].sum()].all()
            outnumbered = is_heading or self.filled >= 4 * counts[words].sum() or (~words).sum() > 10 * words.sum()
            misfits = distinct.filter(words)[:1000]
            otherwise = [pd.notna(self._parse(misfits, each)) for each in (*MARKS, *ORDERS) if each != best]
            self.is_mostly_values = best != TRUTH and (outnumbered or np.any(otherwise, axis=0).all())
        for reading in self.sums:
            differs = values[reading] != values[next(iter(self.sums))]
            self.doubt = self.doubt or (distinct[differs.argmax()].as_py() if differs.any() else "")

    def _choose(self, readings: list[str], known: str | None, delimiter: str | None, same_delimiter: bool) -> str:
        if readings[0] in ORDERS:
            if known in readings:
                return known
            raise self.refusal(
                f"has dates such as {self.doubt!r}, which may be {' or '.join(readings)}. "
                f"Pass --date-format, such as %d/%m/%Y or %m/%d/%Y, or --categorical {self.name!r} if they are none"
            )
        mark, other = MARKS if "." in self.doubt else MARKS[::-1]
        if known == SPELLINGS[other][1] and same_delimiter:
            return other
        is_usual = mark == "." and known is None and delimiter != ";"
        if (known in SPELLINGS[mark] or is_usual) and not self.like_thousands:
            return mark
        raise self.refusal(
            f"has {self.doubt!r}, where {mark!r} may mark decimals or thousands. Pass --decimal . or --decimal ,"
        )

    def _parse(self, cells: pa.Array, reading: str) -> np.ndarray:
        """The values under one reading, with NaN or NaT where it gives none."""
        if reading == TRUTH:
            return pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true"])).cast(pa.float64()).to_numpy(False)
        return _numbers(cells, reading) if reading in MARKS else _dates(cells, reading)


def has_quantities(column: pa.Array | pa.ChunkedArray | pa.Field) -> bool:
    kinds = pa.types
    is_number = kinds.is_primitive(column.type) or kinds.is_decimal(column.type)
    return is_number and not (
        kinds.is_time(column.type) or kinds.is_null(column.type) or kinds.is_interval(column.type)
    )


def _is_currency(unit: str) -> bool:
    return len(unit) == 1 and unicodedata.category(unit) == "Sc"


def _holds_dates(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def _plain_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, for typed cells and for text with nothing but finite numbers as programs write them."""
    if pa.types.is_temporal(cells.type):
        return as_numbers("", cells.to_pandas())
    with suppress(pa.ArrowInvalid):
        cells[:20].cast(pa.float64(), safe=False)  # failing on all of them takes long
        values = cells.cast(pa.float64(), safe=False).to_numpy(False)
        return values if has_quantities(cells) or not np.isinf(values).any() else None
    return None


def _numbers(cells: pa.Array, mark: str) -> np.ndarray:
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), ",", ".")
    if (values := _plain_numbers(cells)) is not None:
        return values
    if not _any(cells, r"^\W*\d"):
        return np.full(len(cells), np.nan)
    word = _replace(cells.drop_null()[:1], rf"^.*?({_WORD})?$", r"\1")[0].as_py()
    if word and pc.all(pc.ends_with(cells, word)).as_py():  # a unit; if they differ, as in "5 more", they are text
        cells = pc.utf8_slice_codeunits(cells, 0, -len(word))
    cells = _replace(_replace(cells, _SIGN + r"|^\+", ""), r"^\((.*)\)$|^(.*)-$|^\x{2212}", r"-\1\2")
    digits = pc.if_else(_matches(cells, _NUMBER), _replace(cells, r"[^-+.\deE]", ""), None)
    return digits.cast(pa.float64()).to_numpy(False)


def _dates(cells: pa.Array, reading: str) -> np.ndarray:
    def parsed(texts: pa.Array, where: np.ndarray, format: str) -> np.ndarray:
        dates = np.full(len(texts), np.datetime64("NaT", "us"))
        if where.any():
            found = pd.to_datetime(texts.filter(where).to_pylist(), format=format, utc=True, errors="coerce")
            dates[where] = found.tz_localize(None).as_unit("us")
        return dates

    if reading not in ORDERS:
        stated = parsed(cells, _matches(cells, r"\d"), reading)
        return np.where(np.isnat(stated), parsed(cells, _matches(cells, _ISO_DATE), "ISO8601"), stated)
    if not _any(cells, rf"(?i)\d[-/.]\d+[-/.]\d|{_MONTH}"):
        return np.full(len(cells), np.datetime64("NaT", "us"))
    cells = _replace(cells, _SHORT_DATE, ORDERS[reading])
    cells = _replace(_replace(cells, r"^((69|[7-9]\d)-\d\d?-)", r"19\1"), r"^(\d\d-\d\d?-)", r"20\1")
    dates = parsed(cells, _matches(cells, _ISO_DATE), "ISO8601")
    with_words = np.isnat(dates) & _matches(cells, rf"(?i)^{NAMED_DATE}$|{_ISO_DATE} ?\d")
    return np.where(with_words, parsed(cells, with_words, "mixed"), dates)


def _without_gaps(cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pa.array([*EMPTY_TEXT, *EMPTY_NUMBER, *map(str.lower, missing)])
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), gaps), None, cells)


def _replace(cells: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return pc.replace_substring_regex(cells, pattern, replacement)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(False)


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(_matches(cells, pattern).any())
