"""Table files: their header, their columns' types, and their rows as DataFrames."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from neuroforest.reading.tables.cells import as_number, define_cell_macros, trimmed
from neuroforest.reading.tables.delimited import load_delimited

if TYPE_CHECKING:
    import duckdb

COLUMNS_IN_A_QUERY = 64  # DuckDB plans wider ones slowly
VECTORS_IN_A_FRAME = 32  # of 2,048 rows each


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How a file is written. What is None is worked out from the file."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    skip_rows: int | None = None
    missing: Sequence[str] = ()
    date_format: str | None = None
    known_names: Sequence[str] = ()  # a first row that holds most of these is a header
    known_decimal: str | None = None  # the mark to take where the file itself cannot tell
    expects_header: bool = True
    # Rows of nothing but gaps then count, so that output lines match them, and true and false are numbers.
    for_prediction: bool = False


@contextmanager
def open_table(path: Path, format: FileFormat) -> Iterator[Table]:
    import duckdb

    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".json", ".jsonl", ".npy", ".pkl"):
        raise ValueError(f"{path}: {path.suffix} files are not read; save the table as CSV or Parquet")
    if re.fullmatch(r"(%[dmyYHMS])+", format.date_format or ""):
        raise ValueError(f"--date-format {format.date_format}: dates of digits alone cannot be told from numbers")
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"temp_directory": scratch, "autoinstall_known_extensions": "false"}
        with duckdb.connect(config={**settings}) as database:
            try:
                database.execute("SET enable_progress_bar = false")
                database.execute("PRAGMA disable_optimizer")  # its time is quadratic in the columns
                yield Table(database, path, format, Path(scratch))
            except duckdb.Error as error:
                raise ValueError(f"cannot read {path}: {str(error).splitlines()[0]}") from None


class Table:
    """A file's cells, held as text by DuckDB until `frames` gives each column its type.

    Columns are addressed by position. Those of a file with no header are named "0", "1"...
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path, format: FileFormat, scratch: Path) -> None:
        self.database, self.path, self.format = database, path, format
        self.notes: list[str] = []
        define_cell_macros(database, format.missing)
        self.delimiter: str | None = None  # Parquet has none
        if path.suffix.lower() in (".parquet", ".pq"):
            self.header, names = True, self._load_parquet(scratch)
        else:
            self.header, names = self._load_text(scratch)
        self.names = _distinct(names)
        self._drop_totals()
        self.rows: int = self._one("SELECT count(*) FROM cells")[0]
        self.decimal = format.decimal or (self._find_decimal_mark() if self.delimiter else ".")

    def find_numeric(self, columns: Collection[int], *, required: Collection[int] = ()) -> set[int]:
        """Those of `columns` that hold numbers or dates. Stray text among numbers is an error."""
        columns, numeric = list(columns), set()
        for start in range(0, len(columns), COLUMNS_IN_A_QUERY):
            block = columns[start : start + COLUMNS_IN_A_QUERY]
            tests = [f"bool_and({self._number(c)} NOT NULL OR is_gap(c{c}))" for c in block]
            for column, all_parse in zip(block, self._one(f"SELECT {', '.join(tests)} FROM cells")):
                if all_parse or self._has_numbers_only(column, required=column in required):
                    numeric.add(column)
        return numeric

    def require_numbers(self, columns: Collection[int]) -> None:
        self.find_numeric(columns, required=columns)

    def frames(self, columns: Mapping[Any, int], numeric: Collection[Any]) -> Iterator[pd.DataFrame]:
        """The rows in order, some at a time, under the names in `columns`: float64 if `numeric`, else text."""
        fields = [self._number(c) if name in numeric else f"as_text(c{c})" for name, c in columns.items()]
        result = self.database.execute(f"SELECT {', '.join(fields)} FROM cells")
        while len(frame := result.fetch_df_chunk(VECTORS_IN_A_FRAME)):
            yield frame.set_axis(list(columns), axis=1)

    def frame(self, columns: Mapping[Any, int], numeric: Collection[Any]) -> pd.DataFrame:
        if not self.rows:
            raise ValueError(f"{self.path} holds no rows")
        return pd.concat(self.frames(columns, numeric), ignore_index=True)

    def _load_parquet(self, scratch: Path) -> list[str]:
        link = scratch / "table.parquet"  # DuckDB would expand * and [] in the real name
        link.symlink_to(self.path.resolve())
        source = self.database.read_parquet(str(link))
        fields = [f"{trimmed(f'#{index + 1}::VARCHAR')} AS c{index}" for index in range(len(source.columns))]
        source.select(", ".join(fields)).create("cells")
        return source.columns

    def _load_text(self, scratch: Path) -> tuple[bool, list[str]]:
        format = self.format
        shape, titles = load_delimited(
            self.database,
            self.path,
            scratch,
            encoding=format.encoding,
            delimiter=format.delimiter,
            skip_rows=format.skip_rows,
            keep_gap_rows=format.for_prediction,
        )
        self.delimiter = shape.delimiter
        self.notes += [f"skipped a line above the table: {title[:60]!r}" for title in titles]
        first = list(self._one("SELECT as_text(COLUMNS(*)) FROM cells LIMIT 1"))
        sniffed = shape.header and format.expects_header
        header = self._is_header(first, sniffed) if format.header is None else format.header
        if not header:
            if shape.title_lines and 0 < titles[-1].count(shape.delimiter) == shape.width - 2:  # as R writes it
                raise ValueError(
                    f"{self.path}: {titles[-1][:60]!r} looks like a header with one name fewer than there are columns. "
                    "Name the first column too, or pass --skip-rows if it is a title"
                )
            return False, [str(index) for index in range(shape.width)]
        self.database.execute("DELETE FROM cells WHERE rowid = 0")
        return True, [name or f"Unnamed: {index}" for index, name in enumerate(first)]

    def _is_header(self, first: list[str | None], sniffed: bool) -> bool:
        """DuckDB's verdict, which goes by types alone, but for the cases that this misleads."""
        if len(set(first) & set(self.format.known_names)) > len(self.format.known_names) / 2:
            return True
        if not sniffed:  # pandas numbers the columns that have no name
            numbered = [cell for cell in first if cell and cell.isdigit()]
            return len(numbered) > 3 and numbered == [str(index) for index in range(len(numbered))]
        # It sees a header if no column parses (categories alone, decimal commas), or in one mistyped cell.
        first = first[:COLUMNS_IN_A_QUERY]
        like_data = [
            f"count_if(c{c} = {cell}) > 1 OR coalesce(with_point({cell}), with_comma({cell})) NOT NULL"
            for c, cell in enumerate(f"${number + 1}::VARCHAR" for number in range(len(first)))
        ]
        votes = self._one(f"SELECT {', '.join(like_data)} FROM (FROM cells LIMIT 2048)", first)
        return sum(map(bool, votes)) <= len(first) / 2

    def _drop_totals(self) -> None:
        is_total = "lower(c0) IN ('total', 'totals', 'grand total', 'sum')"
        first_total, last_row = self._one(f"SELECT min(rowid) FILTER ({is_total}), max(rowid) FROM cells")
        if first_total is not None and first_total == last_row:
            self.database.execute("DELETE FROM cells WHERE rowid = ?", [last_row])
            self.notes.append("skipped the row of totals at the end")

    def _find_decimal_mark(self) -> str | None:
        """The mark under which more cells are numbers. Cells like 1,234 or 1.234 alone cannot tell."""
        # Most cells are plainly like 1.25 or have no mark at all, and are spared the slow macros.
        with_point, with_comma, grouped, dotted = self._one(
            r"""WITH sample AS (
                SELECT raw, regexp_full_match(raw, '-?\d+\.(\d\d?|\d{4,})') AS plain
                FROM (SELECT unnest([*COLUMNS(*)]) AS raw FROM (FROM cells LIMIT $rows))
                WHERE contains(raw, '.') OR contains(raw, ','))
            SELECT (SELECT count(*) FROM sample WHERE plain) + count(with_point(cell)), count(with_comma(cell)),
                any_value(cell) FILTER (contains(cell, ',') AND with_point(cell) != with_comma(cell)),
                any_value(cell) FILTER (contains(cell, '.') AND with_point(cell) != with_comma(cell))
            FROM (SELECT bare(raw) AS cell FROM sample WHERE NOT plain)""",
            {"rows": max(100, 200_000 // len(self.names))},
        )
        mark = None if with_point == with_comma else "," if with_comma > with_point else "."
        # Between commas, a quoted "1,2" is as likely to be a list as a number.
        doubtful = grouped if mark is None else dotted if mark == self.delimiter == "," else None
        if doubtful and not self.format.known_decimal:
            sign = "comma" if mark is None else "point"
            raise ValueError(
                f"{self.path}: the {sign} in {doubtful!r} may mark decimals or thousands; "
                "pass --decimal , or --decimal ."
            )
        return self.format.known_decimal if doubtful or mark is None else mark

    def _has_numbers_only(self, column: int, *, required: bool) -> bool:
        """False for a column of categories. Raises for one that is meant as numbers but holds other text."""
        name, cell = self.names[column], f"c{column}"
        numbers, words, distinct_numbers, distinct_words, word, dates = self._one(
            f"""SELECT sum(rows) FILTER (number), sum(rows) FILTER (NOT number), count(*) FILTER (number),
                count(*) FILTER (NOT number), arg_min(cell, first) FILTER (NOT number),
                sum(rows) FILTER (NOT number AND looks_like_date(cell))
            FROM (SELECT {cell} AS cell, count(*) AS rows, min(rowid) AS first,
                {self._number(column)} IS NOT NULL AS number FROM cells WHERE NOT is_gap({cell}) GROUP BY {cell})"""
        )
        if not words:
            return True
        where = f"{self.path}: column {name!r} holds"
        if (dates or 0) > words / 2:
            raise ValueError(
                f"{where} dates such as {word!r}, which can be read in more than one way. "
                f"Pass --date-format (such as %d/%m/%Y), or --drop {name!r}"
            )
        if required or (numbers or 0) >= 4 * words or distinct_numbers > 10 * distinct_words:
            raise ValueError(
                f"{where} numbers, but also {word!r}. Pass --missing {word!r} if that marks a gap, "
                "--skip-rows or --header if it is a heading"
                + ("" if required else f", or --categorical {name!r} if the values are categories")
            )
        return False

    def _number(self, column: int) -> str:
        return as_number(f"c{column}", self.decimal, self.format.date_format, truth=self.format.for_prediction)

    def _one(self, query: str, parameters: object = None) -> tuple:
        return self.database.execute(query, parameters).fetchall()[0]


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets .1, .2 and so on, as in pandas."""
    distinct: dict[str, None] = {}
    for name in names:
        unused, repeats = name, 0
        while unused in distinct:
            repeats += 1
            unused = f"{name}.{repeats}"
        distinct[unused] = None
    return list(distinct)
