"""What one column's cells mean, judged from all of them and from no other column.

A column starts with every reading that parsing.py knows, and keeps those under which each of its cells has a value.
"""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from neuroforest.reading.tables.parsing import MARKS, ORDERS, TRUTH, WORD_UNIT, matches, parse, plain_numbers
from neuroforest.reading.tables.source import FileFormat
from neuroforest.training.data import Layout
from neuroforest.training.spellings import EMPTY_NUMBER, EMPTY_TEXT, tidy

SPELLINGS = {".": ("1234.5", "1,234.5"), ",": ("1234,5", "1.234,5")}  # without and with thousands
ZERO_DECIMALS = re.compile(r"(?<=\d)[.,]0+$")
OPEN_YEARS = np.datetime64("2040")  # from here to 68, two digits are as likely a birth as a date to come
_VERSION = r"^(\d|1[0-2])\.[1-9]?\d\.\d\d?\d?$"
_SURELY_DECIMAL = re.compile(r"-?(?:\d*([.,])(?:\d\d?|\d{4,})|0([.,])\d+)")


class ColumnReader:
    """Is shown every cell by `survey`, chooses a reading in `settle`, and then gives the `values`."""

    def __init__(self, name: str, format: FileFormat, is_text: bool) -> None:
        self.name, self.format, self.is_text = name, format, is_text
        readings = [format.date_format, *(format.decimal or MARKS), *ORDERS, TRUTH]
        self.sums = dict.fromkeys(filter(None, readings), 0.0)  # of the values, under each reading that still fits
        self.likeliest = format.decimal or "."  # the reading that fits most cells
        self.reading: str | None = None  # the settled one
        self.filled = 0  # cells with a value
        self.largest = 0.0  # of the numbers' magnitudes
        self.units: dict[str, str] = {}  # each with a cell that has it
        self.marks: set[str] = set()  # those that occur
        self.doubt = ""  # a cell on which the readings differ
        self.open_year = ""  # a date whose century is in doubt
        self.may_be_versions = True  # such as 1.2.10: no cell shows a date, by a day above 12 or a leading zero
        self.has_whole = self.has_padded = False  # cells like 950, and like 1.200
        self.stray, self.is_mostly_values = "", False  # the cell that left no reading

    def survey(self, cells: pa.ChunkedArray) -> None:
        if not self.sums or cells.null_count == len(cells):
            return
        is_typed = cells.type != pa.string()
        for cell in cells[:20].drop_null().to_pylist() if len(self.sums) > 1 and not is_typed else ():
            if (sure := _SURELY_DECIMAL.fullmatch(cell.strip())) and (mark := sure[1] or sure[2]) in self.sums:
                self.sums = {mark: self.sums[mark]}  # which spares trying the others
                self.marks.add(mark)
        mark = next((mark for mark in MARKS if mark in self.sums), ".")
        if (values := plain_numbers(cells, mark)) is None:
            values = plain_numbers(self._without_gaps(cells), mark)
        if values is None or not (filled := len(cells) - np.isnan(values).sum()):
            return self._survey_text(cells.cast(pa.string()))
        if not is_typed and list(self.sums) != [mark] and (mark not in self.sums or matches(cells, "[.,]").any()):
            return self._survey_text(cells)
        total = values.sum() if filled == len(cells) else np.nansum(values)
        self.sums = {mark: self.sums[mark] + total for mark in MARKS if mark in self.sums}
        self.filled, self.likeliest, self.may_be_versions = self.filled + filled, mark, False
        self.largest = max(self.largest, np.nanmax(values), -np.nanmin(values))
        self.has_whole |= len(self.sums) > 1 and bool(total)
        self.marks.update("." if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type) else "")
        if "" not in self.units and (is_nonzero := abs(values) > 0).any():
            self.units[""] = str(cells[is_nonzero.argmax()]).strip()

    def sum_evidence(self, cell: pa.ChunkedArray) -> int | None:
        """None if this one cell is no number, 0 if not the sum of the surveyed ones, 1 if so maybe by chance, or 2."""
        values = {mark: self.values(cell, mark)[0] for mark in MARKS if mark in self.sums and not _holds_dates(cell)}
        for mark, value in values.items():
            if 1000 * abs(value - self.sums[mark]) < (size := abs(value)) > 1:
                return 2 if size > 2 * self.largest or (size != self.largest and (size >= 100 or size % 1)) else 1
        return None if np.isnan(list(values.values())).all() else 0

    def settle(self, required: bool, delimiter: str | None, like: str | None, layout: Layout | None) -> None:
        """Find the `reading`, if there is one. There must be if `required`, or if it is `like` that of `layout`."""
        required = required or like is not None
        if self.may_be_versions and self.filled and not (required or self.format.date_format):
            return
        readings = [each for each in self.sums if required or not (each == TRUTH or (self.is_text and each in MARKS))]
        if not readings and (required or (self.is_mostly_values and not self.is_text)):
            raise self._refusal(
                f"holds {self.stray!r}, which is no number or date like the rest. Pass --missing {self.stray!r} if "
                "that marks a gap, --date-format if it is a date, --skip-rows or --header if it is a heading"
                + ("" if required else f", or --categorical {self.name!r} if the values are categories")
            )
        if readings and self.open_year and not (self.format.first_year or (layout and layout.is_version_1_file)):
            cure = "Pass --first-year, such as 1930 for the years 1930 to 2029"
            raise self._refusal(f"has dates such as {self.open_year!r}, whose century is open. {cure}")
        if readings:
            self._check_unit(layout.units.get(like, "") if like and layout and layout.units is not None else None)
        if len(readings) > 1 and self.doubt and readings[0] != self.format.date_format:
            known = (layout.spellings or {}).get(like) if like and layout else None
            if like and layout and layout.target and delimiter not in (",", None):
                known = known or "1234"  # the training file had whole numbers, so 1.000 may well be a thousand
            readings = [self._choose(readings, known, delimiter, bool(layout and layout.may_have_had(delimiter)))]
        self.reading = readings[0] if readings else None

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
        reading = reading or self.reading or self.likeliest
        if _holds_dates(cells):
            return cells.cast(pa.timestamp("us"), safe=False).to_numpy()
        if (values := plain_numbers(cells, reading)) is None:
            values = parse(self._without_gaps(cells), reading, self.format.first_year)
        for text in self.format.missing if values.dtype.kind == "f" else ():
            with suppress(ValueError):  # -999 is also -999.0
                values = np.where(values == float(text.replace(",", ".")), np.nan, values)
        return values

    def text(self, cells: pa.ChunkedArray) -> np.ndarray:
        """Strings, and None for gaps. Floats and dates are spelt by Python, as those of a user's frame are."""
        cells = cells if cells.type == pa.float64() or _holds_dates(cells) else cells.cast(pa.string())
        coded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
        gaps = {ZERO_DECIMALS.sub("", text) for text in (*EMPTY_TEXT, *self.format.missing)}
        tidied = ("" if pd.isna(cell) else tidy(str(cell)) for cell in coded.dictionary.to_pylist())
        texts = [None if ZERO_DECIMALS.sub("", text) in gaps else text for text in tidied]
        return np.array(texts, dtype=object)[coded.indices.to_numpy()]

    def _survey_text(self, cells: pa.ChunkedArray) -> None:
        counted = pc.value_counts(self._without_gaps(cells).drop_null())
        distinct, counts = counted.field("values"), counted.field("counts").to_numpy()
        if not len(distinct):
            return
        may_fit = matches(distinct, r"(?i)^\W*\d|\d\d|^(true|false)$").any() or self.format.date_format
        values = {each: parse(distinct, each) if may_fit else np.full(len(distinct), np.nan) for each in self.sums}
        fits = {reading: pd.notna(each) for reading, each in values.items()}
        best = self.likeliest = max(fits, key=lambda reading: counts[fits[reading]].sum())
        if best in MARKS and fits[best].any():
            self._note_spelling(distinct.filter(fits[best]), values[best][fits[best]])
            if len(self.units) > 1 and any(map(str.isalpha, self.units)):  # as in "5 more", these are no units
                fits = {reading: fit & ~matches(distinct, WORD_UNIT) for reading, fit in fits.items()}
        elif values[best].dtype.kind == "M" and not self.open_year:
            late = distinct.filter(values[best] >= OPEN_YEARS)
            self.open_year = next(iter(late.filter(parse(late, best, 1940) < OPEN_YEARS).to_pylist()), "")
        self.may_be_versions &= bool(matches(distinct, _VERSION).all())
        self.filled += counts[fits[best]].sum()
        total = {reading: each @ counts if reading in MARKS else 0 for reading, each in values.items()}
        self.sums = {reading: self.sums[reading] + total[reading] for reading in fits if fits[reading].all()}
        if not self.sums:
            self._note_strays(distinct, counts, ~fits[best])
        for reading in self.sums:
            differs = values[reading] != values[next(iter(self.sums))]
            self.doubt = self.doubt or (distinct[differs.argmax()].as_py() if differs.any() else "")

    def _note_spelling(self, numbers: pa.Array, values: np.ndarray) -> None:
        self.marks.update(mark for mark in MARKS if matches(numbers, re.escape(mark)).any())
        self.largest = max(self.largest, abs(values).max())
        self.has_whole |= bool(matches(numbers, r"^-?[1-9]\d*$").any())
        self.has_padded |= bool(matches(numbers, r"\.\d\d0$").any())
        numbers = numbers.filter(values != 0)  # a zero needs no unit
        units = pc.replace_substring_regex(numbers, r"\d[eE]|[-+\d.,'()\p{Zs}\x{2019}\x{2212}]", "")
        for unit in pc.unique(units)[:5].to_pylist():
            self.units.setdefault(unit, numbers[pc.index(units, unit).as_py()].as_py())

    def _note_strays(self, distinct: pa.Array, counts: np.ndarray, is_stray: np.ndarray) -> None:
        """Values are meant if the rest are few, or only head the column, or are values in another spelling."""
        self.stray, strays = distinct[is_stray.argmax()].as_py(), counts[is_stray].sum()
        if self.filled and self.likeliest != TRUTH:
            are_few = self.filled >= 4 * strays or (~is_stray).sum() > 10 * is_stray.sum()
            are_heading = strays <= 3 and is_stray[:strays].all() and not is_stray.all()
            sample = distinct.filter(is_stray)[:1000]
            is_value = np.any([pd.notna(parse(sample, each)) for each in (*MARKS, *ORDERS)], axis=0)
            self.is_mostly_values = are_few or are_heading or (is_value & ~matches(sample, WORD_UNIT)).all()

    def _check_unit(self, trained: str | None) -> None:
        """A currency sign may be left out, and so may a word in a later file. A percent sign may not."""
        is_currency = len(self.unit) == 1 and unicodedata.category(self.unit) == "Sc"
        if len(units := sorted(set(self.units) - ({""} if is_currency else set()))) > 1:
            cells = " and ".join(repr(self.units[unit]) for unit in units[:2])
            raise self._refusal(f"mixes units, as in {cells}. Use one, or pass --categorical {self.name!r}")
        is_harmless = (is_currency and not trained) or (not self.unit and trained != "%")
        if self.units and trained not in (None, self.unit) and not is_harmless:
            had = repr(trained) if trained else "no unit"
            raise self._refusal(f"has {self.units[self.unit]!r}, where training had {had}. Write it as it was then")

    def _choose(self, readings: list[str], known: str | None, delimiter: str | None, same_delimiter: bool) -> str:
        """Between readings that differ, by the training file's `known` spelling."""
        if readings[0] in ORDERS:
            if known in readings:
                return known
            raise self._refusal(
                f"has dates such as {self.doubt!r}, which may be {' or '.join(readings)}. "
                f"Pass --date-format, such as %d/%m/%Y or %m/%d/%Y, or --categorical {self.name!r} if they are none"
            )
        mark, other = MARKS if "." in self.doubt else MARKS[::-1]
        if same_delimiter and known in (*SPELLINGS[mark], SPELLINGS[other][1]):
            return mark if known in SPELLINGS[mark] else other
        is_usual = mark == "." and known is None and delimiter != ";"
        like_thousands = self.has_whole and self.has_padded  # as decimals, they would be 950.000, or else 1.2
        if (known in SPELLINGS[mark] or is_usual) and not like_thousands:
            return mark
        cure = "Pass --decimal . or --decimal ,"
        raise self._refusal(f"has {self.doubt!r}, where {mark!r} may mark decimals or thousands. {cure}")

    def _without_gaps(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.utf8_trim_whitespace(cells)
        gaps = pa.array([*EMPTY_TEXT, *EMPTY_NUMBER, *map(str.lower, self.format.missing)])
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), gaps), None, cells)

    def _refusal(self, problem: str) -> ValueError:
        return ValueError(f"column {self.name!r} {problem}")


def _holds_dates(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
