"""Loading CSV and TSV files into DuckDB, as text."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from neuroforest.reading.tables.cells import trimmed

if TYPE_CHECKING:
    import duckdb

DELIMITERS = "\t;,|"  # the comma comes late: it is also a decimal mark
MOST_TITLE_LINES = 20
_PADDED_TITLE = re.compile(r'("[^"]*"|[^,;\t]*[^\W\d][^,;\t]*)[,;\t]{2,}\s*')  # as spreadsheets save one
_OPENING_QUOTE = re.compile(r'(^|[,;\t|])"([^"]|"")*$')
_DIALECT = """quote = '"', escape = '"', comment = ''"""
_SNIFF = f"""
    SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv($file, {_DIALECT}, sample_size = 2048,
    auto_type_candidates = ['DOUBLE', 'VARCHAR'], nullstr = ['', '?', ' ?', 'NA', 'N/A', 'n/a', 'NULL', 'null']
"""


@dataclass(frozen=True)
class Shape:
    delimiter: str
    title_lines: int
    header: bool
    width: int


def load_delimited(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    scratch: Path,
    *,
    encoding: str,
    delimiter: str | None,
    skip_rows: int | None,
    keep_gap_rows: bool,
) -> tuple[Shape, list[str]]:
    """Fill the table `cells`, header included, with columns c0, c1... Also returns the title lines skipped."""
    import duckdb

    plain = scratch / "plain.csv"
    titles, first_lines = _copy_as_utf8(path, plain, encoding, skip_rows, keep_gap_rows)
    if not first_lines:
        raise ValueError(f"{path} holds no rows")
    most_titles = 0 if skip_rows is not None else min(MOST_TITLE_LINES, len(first_lines) // 2)
    try:
        shape = _sniff(database, plain, delimiter, most_titles)
        names = [f"c{index}" for index in range(shape.width)]
        database.execute(
            f"""CREATE TABLE cells AS SELECT {", ".join(f"{trimmed(name)} AS {name}" for name in names)}
            FROM read_csv(?, {_DIALECT}, auto_detect = false, header = false, delim = ?, skip = ?, columns = ?)""",
            [str(plain), shape.delimiter, shape.title_lines, dict.fromkeys(names, "VARCHAR")],
        )
    except duckdb.Error as error:
        lines = str(error).split("\n\n")[0].split("Possible ")[0].strip().splitlines()
        cause = "; ".join(line[:120] for line in lines[1:4] or lines)
        raise ValueError(
            f"{path} is not a regular table ({cause}). Mend that line, or pass --delimiter or --skip-rows"
        ) from None
    return shape, titles + first_lines[: shape.title_lines]


def _copy_as_utf8(
    path: Path, plain: Path, encoding: str, skip_rows: int | None, keep_gap_rows: bool
) -> tuple[list[str], list[str]]:
    """Copy with one kind of line end and no blank rows. Returns the titles left out and the first lines kept."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    titles: list[str] = []
    first_lines: list[str] = []
    try:
        with opener(path, "rt", encoding=encoding) as source, plain.open("w", encoding="utf-8") as copy:
            for number, line in _filled_lines(source, keep_gap_rows):
                if number < (skip_rows or 0) or (
                    skip_rows is None and not first_lines and _PADDED_TITLE.fullmatch(line)
                ):
                    titles.append(line.strip())
                    continue
                if len(first_lines) < 2 * MOST_TITLE_LINES:
                    first_lines.append(line.strip())
                copy.write(line)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Name its encoding with --encoding "
            "(such as cp1252 or utf-16), or save it as CSV in UTF-8"
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a text encoding") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is cut short or not a gzip file: {error}") from None
    return titles, first_lines


def _filled_lines(lines: Iterable[str], keep_gap_rows: bool) -> Iterator[tuple[int, str]]:
    """Numbered lines without the blank ones. `keep_gap_rows` keeps a row of empty cells between two others."""
    previous, in_table, in_quotes = "", False, False
    held: list[tuple[int, str]] = []
    for number, line in enumerate(lines):
        if in_quotes or line.strip(" \t\n,;"):
            yield from held
            yield number, line
            previous, held = previous + line if in_quotes else line, []
            in_table = in_table or not _PADDED_TITLE.fullmatch(line)
            if line.count('"') % 2:  # a quote within a cell, as in 5", opens nothing
                in_quotes = not in_quotes and bool(_OPENING_QUOTE.search(line))
        elif keep_gap_rows and in_table and (marks := line.strip(" \n")) and previous.count(marks[0]) >= len(marks):
            held.append((number, line))


def _sniff(database: duckdb.DuckDBPyConnection, file: Path, delimiter: str | None, most_titles: int) -> Shape:
    """DuckDB's reading under the first delimiter that fits.

    Left alone, it skips any number of rows to find a regular table, and splits "1,5;2,5" at the commas.
    """
    import duckdb

    for candidate in [delimiter] if delimiter else DELIMITERS:
        try:
            found = database.execute(f"{_SNIFF}, delim = $delim)", {"file": str(file), "delim": candidate})
        except duckdb.InvalidInputException:
            continue
        shape = Shape(*found.fetchall()[0])
        if shape.width > 1 and shape.title_lines <= most_titles:
            return shape
    # One column, or a ragged file: go by the first line, so that reading names the line that differs.
    forced = f", delim = {duckdb.ConstantExpression(delimiter)}" if delimiter else ""
    found = database.execute(f"{_SNIFF}, skip = 0, ignore_errors = true{forced})", {"file": str(file)})
    return Shape(*found.fetchall()[0])
