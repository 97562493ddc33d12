"""Text files, as batches of cells. Arrow splits the regular stretches, and Python's csv the others."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, takewhile, tee
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from neuroforest.reading.tables.outline import HEAD_ROWS, outline, usual_width
from neuroforest.reading.tables.source import FileFormat, Source
from neuroforest.training.data import Layout

DELIMITERS = "\t;|,"  # the comma comes last: it is also a part of numbers and dates
ALIGNED = "  "  # stands for any run of spaces and tabs
LONGEST_LINE = 4_000_000  # characters, and so the longest cell
CHARACTERS_FOR_A_COLUMN = 2000  # in a block, at least: each column of each block has a fixed cost
_DIVIDING_COMMA = re.compile(r"[^\d\s],\S|,[^\d\s]")  # neither in a number nor in prose
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(['"]?)(.+?)\1(?:\s+|(?=\{))(\S)""", re.IGNORECASE)


def read_delimited(open_text: Callable[[], IO[str]], format: FileFormat, layout: Layout | None) -> Source:
    skipped = format.skip_rows or 0
    with open_text() as file:
        text = _next_block(_skip(file, skipped), LONGEST_LINE).lstrip("\ufeff")
    if "\0" in text[:20]:
        raise ValueError("it is not text, or needs its --encoding named")
    lines = list(islice(io.StringIO(text, newline=""), HEAD_ROWS))
    delimiter = _find_delimiter(lines, format.delimiter, layout.delimiter if layout else None)
    dialect = _Dialect(delimiter, multiline=format.multiline)
    head, spans = dialect.head(lines)
    width, _ = usual_width(head)
    if not any(row[-1].strip() for row in head if len(row) == width):  # a delimiter ends the rows; the header too?
        head = [[*row, ""] if len(row) == width - 1 > 1 else row for row in head]
    first, width, header, notes = outline(head, format, layout)
    if header and len(head[first]) != width:
        raise ValueError(f"its header has {len(head[first])} cells and its rows {width}; check --skip-rows")
    start = skipped + sum(map(len, spans[:first]))
    if header:
        dialect.check_row(head[first], spans[first], start, width)
    batches = partial(dialect.batches, open_text, start + header * len(spans[first]), width)
    return Source(head[first] if header else None, width, batches, notes, hand_made=True, delimiter=delimiter)


def read_arff(open_text: Callable[[], IO[str]], format: FileFormat, layout: Layout | None) -> Source:
    with open_text() as file:
        heading = list(takewhile(lambda line: line.strip().lower() != "@data", _lines(file)))
        rows = _next_block(file, 100_000)
    if re.search(r"^ *\{", rows, re.MULTILINE):
        raise ValueError("sparse ARFF is not read; save it with a value for each attribute")
    quote = re.search(r"""^(?:[^%\n]*?,)?? *(['"])""", rows, re.MULTILINE)
    attributes = [match for match in map(_ATTRIBUTE.match, heading) if match]
    dialect, width = _Dialect(",", quote[1] if quote else "'", arff=True), len(attributes)
    return Source(
        [match[2] for match in attributes],
        width,
        lambda: dialect.batches(open_text, len(heading) + 1, width),
        text_columns={index for index, match in enumerate(attributes) if match[3] in "{sS"},  # nominal or string
    )


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quote: str = '"'
    multiline: bool = False
    arff: bool = False  # % starts a comment, and a backslash escapes

    def rows(self, source: Iterable[str], sample: str) -> Iterator[tuple[list[str], list[str]]]:
        """Each row, with the lines that it was read from."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        (lines, as_written), done = tee(source), 0
        if self.delimiter == ALIGNED:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        if self.arff:
            lines = ("" if line.startswith("%") else line for line in lines)
        form: dict[str, Any] = {"skipinitialspace": self._is_padded(sample), "escapechar": "\\" if self.arff else None}
        for row in (reader := csv.reader(lines, delimiter=self.delimiter[0], quotechar=self.quote, **form)):
            yield row, list(islice(as_written, reader.line_num - done))
            done = reader.line_num

    def head(self, lines: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        """The rows in a file's first lines, but for one with an open quote; and each one's lines."""
        read = list(self.rows(lines, "".join(lines)))
        is_open = len(read) > 1 and "".join(read[-1][0][-1:]).endswith(("\n", "\r"))
        return [row for row, _ in read[: len(read) - is_open]], [own for _, own in read]

    def batches(self, open_text: Callable[[], IO[str]], line: int, width: int) -> Iterator[pa.Table]:
        """The rows after that many lines."""
        schema = pa.schema((str(index), pa.string()) for index in range(width))
        with open_text() as file:
            _skip(file, line)
            while block := _next_block(file, max(LONGEST_LINE, CHARACTERS_FOR_A_COLUMN * width)):
                block = block if line else block.lstrip("\ufeff")
                if batch := self._split_regular(block, schema):
                    line += len(batch)
                else:
                    rows, line = self._split(block, file, line, width)
                    batch = pa.table(list(zip(*rows)) or [()] * width, schema=schema)
                yield batch

    def check_row(self, row: list[str], lines: list[str], above: int, width: int) -> None:
        """`row` was read from `lines`, which have that many `above` them."""
        if len(row) == width and (len(lines) == 1 or self.multiline):
            return
        where = f"line {above + 1} ({lines[0].strip()[:60]!r})"
        if len(row) != width:
            cause = "opens a quote that runs on" if len(lines) > 1 else f"has {len(row)} cells, not {width}"
            raise ValueError(f"{where} {cause}. Mend that line, or pass --delimiter or --skip-rows")
        if all(line.count(self.delimiter[0]) >= width - 1 for line in lines if line.strip()):
            raise ValueError(f"{where} opens a quote that takes in other rows. Mend it, or pass --multiline")

    def _split_regular(self, block: str, schema: pa.Schema) -> pa.Table | None:
        """None unless each line is one whole row."""
        if self.arff or len(schema) == 1 or not self.delimiter.isascii() or self._is_padded(block):
            return None
        with suppress(pa.ArrowInvalid):
            data = block.encode()
            batch = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(column_names=schema.names, block_size=len(data) + 1, use_threads=False),
                pa.csv.ParseOptions(delimiter=self.delimiter),
                pa.csv.ConvertOptions(
                    column_types=schema, null_values=[""], strings_can_be_null=True, check_utf8=False
                ),
            )
            ends_in_quote = len(batch) and (batch.columns[-1][-1].as_py() or "").endswith("\n")
            return batch if len(batch) == data.count(b"\n") and block[-1] == "\n" and not ends_in_quote else None
        return None

    def _split(self, block: str, file: IO[str], line: int, width: int) -> tuple[list[list], int]:
        """The block's rows, of which the last may run on into `file`, and how many lines are then read."""
        lines, rows = io.StringIO(block, newline="").readlines(), list[list]()
        end = line + len(lines)
        with suppress(csv.Error):  # its only cause here is the limit
            for row, own in self.rows(chain(lines, _lines(file)), block):
                if len(row) == width or "".join(row).strip():
                    self.check_row(row, own, line, width)
                    rows.append(row)
                elif width == 1:  # with no delimiter, this is how a gap looks
                    rows.append([None])
                if (line := line + len(own)) >= end:
                    return rows, line
        raise ValueError(f"line {line + 1} opens a cell of over {LONGEST_LINE:,} characters")

    def _is_padded(self, text: str) -> bool:
        """Do spaces align the cells, or stand before a quoted one?"""
        opening = f"{re.escape(self.delimiter)} +{self.quote}"
        return self.delimiter == ALIGNED or (
            self.delimiter != " " and self.quote in text and bool(re.search(opening, text))
        )


def _find_delimiter(lines: list[str], stated: str | None, trained: str | None) -> str:
    """The one that cuts most lines into the same number of cells; failing all, spaces if they cut the first too."""
    marks = [stated, *[ALIGNED] * (stated == " ")] if stated else [*DELIMITERS, *(trained or "").strip()]
    for candidates in [marks] if stated else [marks, [ALIGNED, " "]]:
        regular = {}
        for mark in candidates:
            rows = list(filter(None, _Dialect(mark).head(lines)[0]))
            width, count = usual_width(rows)
            if width > 1 and (candidates is marks or len(rows[0]) > 1):
                regular[mark] = count
        if regular:
            best = max(regular, key=regular.__getitem__)
            if best != "," and regular.get(",") == regular[best] and any(map(_DIVIDING_COMMA.search, lines)):
                raise ValueError(f"both {best!r} and ',' divide its lines evenly; pass --delimiter")
            return best
    return next((mark for mark in marks if mark not in "".join(lines)), marks[0])


def _skip(file: IO[str], lines: int) -> IO[str]:
    next(islice(_lines(file), lines, lines), None)
    return file


def _lines(file: IO[str]) -> Iterator[str]:
    return iter(lambda: _next_block(file, 0), "")


def _next_block(file: IO[str], size: int) -> str:
    """That many characters, and the rest of their line."""
    start, rest = file.read(size), file.readline(LONGEST_LINE + 1)
    if len(rest) > LONGEST_LINE:
        raise ValueError(f"it has a line of over {LONGEST_LINE:,} characters, which is the limit")
    return start + rest
