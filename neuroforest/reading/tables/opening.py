"""Opening a table file: unpacking it, decoding it, and choosing its reader."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

from neuroforest.reading.tables.delimited import read_arff, read_delimited
from neuroforest.reading.tables.source import FileFormat, Source
from neuroforest.reading.tables.typed import read_arrow, read_json, read_sheet
from neuroforest.training.data import Layout

ARROW = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".arrow": "feather"}
PACKED: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh.1AY": bz2.open, b"\xfd7zXZ": lzma.open}
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
TEXT = {".jsonl": read_json, ".ndjson": read_json, ".json": read_json, ".arff": read_arff}


def is_table_file(source: str | Path) -> bool:
    path = Path(source)
    return source != "digits" and (bool(_parquet_files(path)) if path.is_dir() else path.suffix.lower() != ".npz")


def open_source(path: Path, format: FileFormat, layout: Layout | None) -> Source:
    if path.is_dir():
        return read_arrow(_parquet_files(path), "parquet", path)
    if not path.exists():
        raise ValueError("it does not exist")
    unpacked = partial(_unpacked, path, None if path.is_file() else path.read_bytes())  # a pipe can be read only once
    with unpacked() as file:
        name = (file.name if isinstance(file, zipfile.ZipExtFile) else path.name).lower()
        suffix = Path(re.sub(r"\.(gz|gzip|bz2|xz|snappy|zstd?|brotli|lz4)$", "", name)).suffix  # or Parquet's own codec
        if suffix in ARROW:
            return read_arrow([path] if type(file) is io.BufferedReader else file.read(), ARROW[suffix], path.parent)
        if suffix in SHEETS:
            return read_sheet(file, format, layout)
        encoding = format.encoding or _detected_encoding(file, (layout and layout.encoding) or "cp1252")
    source = TEXT.get(suffix, read_delimited)(
        lambda: io.TextIOWrapper(unpacked(), encoding, newline=""), format, layout
    )
    if not (format.encoding or encoding.startswith("utf")):
        source.notes.append(f"read as {encoding} text; --encoding names another")
    return source


def _detected_encoding(file: IO[bytes], legacy: str) -> str:
    import chardet

    telling = next((chunk for chunk in iter(partial(file.read, 2**16), b"") if not chunk.isascii()), b"")
    found = chardet.detect(
        telling, include_encodings=["utf-8", "utf-8-sig", "utf-16", legacy], no_match_encoding=legacy
    )
    return (found["encoding"] or "utf-8").lower()


def _unpacked(path: Path, piped: bytes | None) -> IO[bytes]:
    file = str(path) if piped is None else io.BytesIO(piped)
    if path.suffix.lower() != ".zip":
        with path.open("rb") if piped is None else io.BytesIO(piped) as raw:
            start = raw.read(8)
        opener = next((opener for magic, opener in PACKED.items() if re.match(magic, start)), None)
        return opener(file) if opener else open(file, "rb") if isinstance(file, str) else file
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and _is_shown(Path(name))]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files; unpack it, and name the table")
        return archive.open(names[0])


def _parquet_files(folder: Path) -> list[Path]:
    """In the order of their numbers. Among more files of other kinds, such as images, they do not count."""
    files = [path for path in folder.rglob("*.*") if _is_shown(path.relative_to(folder)) and path.is_file()]
    parts = [path for path in files if ARROW.get(path.suffix.lower()) == "parquet"]
    return sorted(parts, key=lambda path: (path.parent, len(path.name), path)) if 3 * len(parts) >= len(files) else []


def _is_shown(path: Path) -> bool:
    """Not one of the side files that macOS and Spark leave."""
    return not any(part.startswith((".", "__MACOSX", "_temporary", "_delta_log")) for part in path.parts)
