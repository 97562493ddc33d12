"""A table file: its columns, and its rows as typed frames."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from neuroforest.reading.tables.cells import ColumnReader
from neuroforest.reading.tables.opening import open_source
from neuroforest.reading.tables.source import FileFormat
from neuroforest.training.data import Layout
from neuroforest.training.spellings import tidy

MOST_COLUMNS = 65_536
FOOTER_ROWS = 5  # a row of totals is looked for among this many at the end
_TOTAL = re.compile(r"\W*((grand|sub)\W*)?(totals?|sums?)\W*", re.IGNORECASE)


class Table:
    """Reads the file once to see what each column holds. Columns are addressed by position.

    `layout` is the training file's, if this is a later one. When `predicting`, the rows are not held in memory,
    and those with nothing but gaps count too.
    """

    def __init__(self, path: Path, format: FileFormat, layout: Layout | None = None, predicting: bool = False) -> None:
        if re.fullmatch(r"(%[dmyYHMS])+", format.date_format or ""):
            raise ValueError(f"--date-format {format.date_format}: dates of digits alone cannot be told from numbers")
        if format.first_year is not None and not 1000 <= format.first_year <= 9900:
            raise ValueError(f"--first-year {format.first_year}: give a year of four digits, such as 1930")
        self.path, self.layout = path, layout
        with self._naming_the_file():
            self.source = source = open_source(path, format, layout)
            if not source.width:
                raise ValueError("it holds no columns")
            if source.width > MOST_COLUMNS:
                raise ValueError(f"it has {source.width:,} columns; the limit is {MOST_COLUMNS:,}")
            self.header, self.notes = source.names is not None, source.notes
            self.names = _distinct(source.names or map(str, range(source.width)))
            self.readers = [ColumnReader(n, format, at in source.text_columns) for at, n in enumerate(self.names)]
            if predicting:
                self.rows = self._survey(source.batches())
                return
            batches = [batch.filter(~e) if (e := _empty_rows(batch)).any() else batch for batch in source.batches()]
            if not sum(map(len, batches)):
                raise ValueError("it holds no rows")
            whole = pa.concat_tables(batches)
            self.rows = self._survey([whole])
            self.cells = whole[: self.rows].columns

    def settle(self, index: int, *, required: bool = False, like: str | None = None) -> None:
        """Decide whether a column holds numbers or dates. If it is `like` a column of the training file, it must."""
        with self._naming_the_file():
            self.readers[index].settle(required, self.source.delimiter, like, self.layout)

    def text(self, index: int) -> np.ndarray:
        return self.readers[index].text(self.cells[index])

    def frame(self, columns: Mapping[str, int], cells: Sequence[pa.ChunkedArray] | None = None) -> pd.DataFrame:
        """Under the names in `columns`: numbers or dates where those are settled, and else text."""
        cells, data = cells or self.cells, {}
        for name, index in columns.items():
            reader, own = self.readers[index], cells[index]
            if pa.types.is_duration(own.type) and self.layout and self.layout.is_version_1_file:
                own = own.cast(pa.int64())  # such a model learnt from the stored ticks, not from days
            values = reader.values(own) if reader.reading else reader.text(own)
            are_codes = reader.sums and reader.filled and not reader.reading  # the encoder would take them for values
            data[name] = pd.Series(values, dtype="category" if are_codes else values.dtype, copy=False)
        return pd.DataFrame(data, copy=False)

    def frames(
        self, columns: Mapping[str, int], kept: Collection[int], size: int
    ) -> Iterator[tuple[pd.DataFrame, ...]]:
        """At most `size` rows at a time: their `frame`, and the `kept` columns' cells as they are."""
        left = self.rows
        with self._naming_the_file():
            for batch in self.source.batches():
                for start in range(0, min(left, len(batch)), size):
                    cells = batch[start : min(start + size, left)].columns
                    copies = {self.names[index]: _as_written(cells[index]) for index in kept}
                    yield self.frame(columns, cells), pd.DataFrame(copies)
                left -= min(left, len(batch))
            if left:
                raise ValueError("it changed while it was read")

    def _survey(self, batches: Iterable[pa.Table]) -> int:
        """Show every cell to its column's reader, but for a last row of totals. Returns the number of rows."""
        if not self.source.hand_made:
            return sum(map(self._show, batches))
        held, seen, filled, ends = None, 0, 0, [0]  # `ends` counts the rows up to each of the last filled ones
        for batch in batches:
            places = np.flatnonzero(~_empty_rows(batch))
            ends = [*ends, *(seen + places[-2:] + 1).tolist()][-2:]
            seen, filled = seen + len(batch), filled + len(places)
            batch = batch if len(places) == len(batch) else batch.take(places)
            held = batch if held is None else pa.concat_tables([held[self._show(held[:-FOOTER_ROWS]) :], batch])
        if ends[-1] > filled:
            self.notes.append(f"{ends[-1] - filled:,} empty row(s) between others get a line too")
        if seen > ends[-1]:
            self.notes.append(f"skipped {seen - ends[-1]:,} empty row(s) at the end")
        if held and self._ends_in_totals(held):
            self.notes.append("skipped the row of totals at the end")
            return ends[-2]
        return ends[-1]

    def _ends_in_totals(self, held: pa.Table) -> bool:
        """Shows the last rows, unless they are that."""
        first_cells = zip(*(cells[-FOOTER_ROWS:].to_pylist() for cells in held.columns[:3]))
        labelled = [any(_TOTAL.fullmatch(str(cell)) for cell in row) for row in first_cells]
        rest = held[self._show(held[: labelled.index(True) - len(labelled) if any(labelled) else -1]) :]
        if not self._is_totals(rest[:1]):
            self._show(rest)
            return False
        if len(rest) > 1:
            raise ValueError(f"its row of totals has {len(rest) - 1} more row(s) below it. Remove what is no data")
        return True

    def _show(self, batch: pa.Table) -> int:
        for reader, cells in zip(self.readers, batch.columns):
            reader.survey(cells)
        return len(batch)

    def _is_totals(self, row: pa.Table) -> bool:
        """It holds the sums, or says Total where numbers belong. With no such word, most columns must show it."""
        texts = [str(cell[0].as_py() or "") for cell in row.columns]
        labelled = [reader for reader, text in zip(self.readers, texts) if _TOTAL.fullmatch(text)]
        sums = [found for found in map(ColumnReader.sum_evidence, self.readers, row.columns) if found is not None]
        if labelled:
            return any(sums) or any(reader.filled and reader.sums for reader in labelled)
        return 2 in sums and sum(map(bool, sums)) > max(len(sums) / 2, all(texts))

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            cure = "Name its encoding with --encoding or, if it is no text, give it a suffix such as .parquet or .gz"
            raise ValueError(f"cannot read {self.path}: {error}. {cure}") from None
        except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise ValueError(f"cannot read {self.path}: it is cut short or damaged ({error})") from None
        except (ValueError, LookupError, OSError, pa.ArrowException) as error:
            raise ValueError(f"cannot read {self.path}: {error}") from None


def _empty_rows(batch: pa.Table) -> np.ndarray:
    """With one column, `""` is a row of its own, and only a blank line is empty."""
    rows = np.arange(len(batch))
    for cells in batch.columns:
        is_empty = cells.is_null()
        if pa.types.is_string(cells.type) and batch.num_columns > 1:
            is_empty = pa.compute.equal(pa.compute.utf8_trim_whitespace(cells), "").fill_null(True)
        if not len(rows := rows[is_empty.to_numpy()[rows]]):
            break
    return np.isin(np.arange(len(batch)), rows)


def _as_written(cells: pa.ChunkedArray) -> pd.Series:
    is_exact = pa.types.is_boolean(cells.type) or pa.types.is_float32(cells.type)
    return pd.Series((cells.cast(pa.string()) if is_exact else cells).to_pylist(), dtype=object)


def _distinct(names: Iterable[str]) -> list[str]:
    """As in pandas, an empty name becomes Unnamed: 0, and a repeated one gets .1, .2 and so on."""
    repeats: dict[str, int] = {}
    for index, name in enumerate(names):
        unused = name = tidy(name) or f"Unnamed: {index}"
        while unused in repeats:
            repeats[name] += 1
            unused = f"{name}.{repeats[name]}"
        repeats[unused] = 0
    return list(repeats)
