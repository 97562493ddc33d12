"""What a reader of one kind of file is told, and what it gives."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How a file is written. What is None is worked out from the file."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    missing: Sequence[str] = ()
    date_format: str | None = None
    first_year: int | None = None  # of the hundred that two digits stand for
    sheet: str | None = None
    multiline: bool = False


@dataclass(frozen=True)
class Source:
    names: list[str] | None  # None if there is no header
    width: int
    batches: Callable[[], Iterable[pa.Table]]  # the rows in order, as often as asked
    notes: list[str] = field(default_factory=list)
    text_columns: Collection[int] = ()  # the file says that these hold text, however it looks
    index_columns: Collection[int] = ()  # pandas' row labels
    hand_made: bool = False  # it may have spare empty rows and a row of totals
    delimiter: str | None = None
