"""Writing predictions batch by batch: CSV on standard output, or a CSV or Parquet file."""

import csv
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from neuroforest.reports.console import discard_further_output, tell
from neuroforest.training.atomic_writes import failures_named, replacing, sync

CSV_SUFFIXES = (".csv", ".txt", "")
PARQUET_SUFFIXES = (".parquet", ".pq")
CELLS_SPELT_AT_ONCE = 2**18
_FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)\s*[=+@-]")  # a plain number is none

# The kept cells, `Predictor.predict`'s result for the same rows, and any further columns of numbers by name.
Batch = tuple[pd.DataFrame, np.ndarray] | tuple[pd.DataFrame, np.ndarray, dict[str, np.ndarray]]


class _Column(NamedTuple):
    name: str
    values: np.ndarray  # floats, or objects: text and None

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object


def check_destination(out: Path | None, sources: Iterable[Path]) -> None:
    """Refuse a name that promises another format, and any of the files or folders that are being read."""
    if out and out.is_dir():
        raise ValueError(f"--out {out} is a folder; name a .csv or .parquet file")
    written = None
    with suppress(OSError, ValueError):  # a new file, or a stream that is no file
        written = out.stat() if out else os.fstat(sys.stdout.fileno())
    for source in sources:
        if written and source.is_file() and os.path.samestat(written, source.stat()):
            raise ValueError(f"the predictions would be written over their own input, {source}; choose another file")
        if out and source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise ValueError(f"--out {out} lies among its own input, {source}; choose a file outside that folder")
    if out and out.suffix.lower() not in CSV_SUFFIXES + PARQUET_SUFFIXES:
        raise ValueError(f"--out {out}: predictions are written as .csv or .parquet")


def write_predictions(
    batches: Iterable[Batch],
    classes: Sequence[Any] | None,
    out: Path | None,
    *,
    probabilities: bool,
    targets: Sequence[str] = (),
) -> None:
    """There is at least one batch, which may be empty. A file appears whole or not at all.

    `targets` names the outputs where there are several targets or labels. `classes` is the encoder's.
    """
    labels = None if classes is None else np.vectorize(str, otypes=[object])(np.array(classes, dtype=object))
    parquet = out is not None and out.suffix.lower() in PARQUET_SUFFIXES
    name = out or "standard output"
    with _opened(out, binary=parquet) as file:
        writer = _ParquetWriter(file) if parquet else _CsvWriter(file)
        try:
            for kept, outputs, *further in batches:
                ours = _predictions(outputs, labels, targets, probabilities)
                columns = _after_kept(kept, ours + [_Column(*each) for more in further for each in more.items()])
                with failures_named(name):
                    writer.write(columns)
        except BaseException:
            with suppress(OSError):
                writer.close()
            raise
        with failures_named(name):
            writer.close()
    if isinstance(writer, _CsvWriter) and writer.guarded:
        tell(
            f"put an apostrophe before {writer.guarded:,} cell(s) that a spreadsheet would run as a "
            f"formula, such as {writer.first_guarded[:40]!r}. --out FILE.parquet leaves them as they are"
        )


def _predictions(
    outputs: np.ndarray, labels: np.ndarray | None, targets: Sequence[str], probabilities: bool
) -> list[_Column]:
    if not np.isfinite(outputs).all():
        raise ValueError("the model gives NaN or infinity for some rows: they lie too far from its training rows")
    if not targets:
        ours = [_Column("prediction", outputs if labels is None else labels[outputs.argmax(axis=1)])]
    else:
        values = outputs if labels is None else np.where(outputs > 0.5, labels[:, 1], labels[:, 0])
        ours = [_Column(f"prediction {target}", own) for target, own in zip(targets, values.T)]
    if probabilities and labels is not None:
        ours += [_Column(f"probability {name}", own) for name, own in zip(targets or labels, outputs.T)]
    return ours


def _after_kept(kept: pd.DataFrame, ours: list[_Column]) -> list[_Column]:
    taken = {column.name for column in ours}
    theirs = []
    for name, cells in kept.items():
        while str(name) in taken:
            name = f"kept {name}"
        taken.add(str(name))
        texts = np.array([str(cell) for cell in cells.tolist()], dtype=object)
        texts[cells.isna().to_numpy()] = None
        theirs.append(_Column(str(name), texts))
    return theirs + ours


@contextmanager
def _opened(out: Path | None, *, binary: bool) -> Iterator[IO[Any]]:
    if out is None:
        try:
            yield sys.stdout
        finally:
            _drop_what_cannot_be_written()
        return
    is_stream = out.exists() and (not out.is_file() or out.parent in (Path("/dev"), Path("/dev/fd")))
    with nullcontext(out) if is_stream else replacing(out.resolve(), f".{os.getpid()}") as path:
        file = path.open("ab") if binary else path.open("a", encoding="utf-8", newline="")
        try:
            yield file
            with failures_named(out):
                file.close()
                if not is_stream:
                    sync(path)
        finally:
            with suppress(OSError):
                file.close()


def _drop_what_cannot_be_written() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        discard_further_output()


class _CsvWriter:
    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.has_header = False
        self.guarded, self.first_guarded = 0, ""

    def write(self, columns: list[_Column]) -> None:
        if not self.has_header:
            self._write_cells([[name] for name in self._inert([column.name for column in columns])])
            self.has_header = True
        step = max(1, CELLS_SPELT_AT_ONCE // len(columns))
        for start in range(0, len(columns[0].values), step):
            self._write_cells([self._spelt(column, slice(start, start + step)) for column in columns])

    def close(self) -> None:
        self.file.flush()

    def _spelt(self, column: _Column, rows: slice) -> list[str]:
        values = column.values[rows].tolist()
        if column.is_text:
            return self._inert([text or "" for text in values])
        style = ".10g" if column.values.dtype == np.float64 else ".6g"
        return [format(value, style) for value in values]

    def _inert(self, texts: list[str]) -> list[str]:
        """Each text, behind an apostrophe if a spreadsheet would run it as a formula."""
        formulas = set(filter(_FORMULA.match, set(texts)))
        if not formulas:
            return texts
        found = [text for text in texts if text in formulas]
        self.guarded, self.first_guarded = self.guarded + len(found), self.first_guarded or found[0]
        return ["'" + text if text in formulas else text for text in texts]

    def _write_cells(self, columns: list[list[str]]) -> None:
        # Python 3.10 leaves a lone carriage return unquoted, and readers end the line there.
        has_return = any("\r" in "".join(column) for column in columns)
        writer = csv.writer(self.file, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL)
        writer.writerows(zip(*columns))


class _ParquetWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.writer: Any = None

    def write(self, columns: list[_Column]) -> None:
        import pyarrow as pa  # slow to import, and CSV does without
        import pyarrow.parquet as pq

        table = pa.table({c.name: pa.array(c.values, pa.string() if c.is_text else None) for c in columns})
        self.writer = self.writer or pq.ParquetWriter(self.file, table.schema)
        self.writer.write_table(table)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
