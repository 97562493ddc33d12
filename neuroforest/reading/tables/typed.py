"""Files whose cells have types of their own."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from neuroforest.reading.tables.outline import HEAD_ROWS, outline
from neuroforest.reading.tables.source import FileFormat, Source
from neuroforest.training.data import Layout

CELLS_IN_A_BATCH = 2_000_000


def read_arrow(files: list[Path] | bytes, kind: str, folder: Path) -> Source:
    """Parquet or Feather: files, whose folders may be named like year=2024, or the contents of one."""
    import pyarrow.dataset as ds

    if isinstance(files, bytes):
        format = ds.ParquetFileFormat() if kind == "parquet" else ds.IpcFileFormat()
        parts, schemas = [format.make_fragment(pa.py_buffer(files))], []
    else:
        data = ds.dataset(list(map(str, files)), format=kind, partitioning="hive", partition_base_dir=str(folder))
        parts, schemas = list(data.get_fragments()), [data.schema]
    if len({frozenset(part.physical_schema.names) for part in parts}) > 1:
        raise ValueError("its files have different columns; name one of them")
    schema = pa.unify_schemas([*schemas, *(part.physical_schema for part in parts)], promote_options="permissive")
    pandas = schema.pandas_metadata or {}
    order = {column["field_name"]: at for at, column in enumerate(pandas.get("columns", []))}
    coded = {column["field_name"] for column in pandas.get("columns", []) if column["pandas_type"] == "categorical"}
    fields = sorted(schema, key=lambda field: order.get(field.name, len(order)))  # as before partitioning
    schema = pa.schema(field.with_type(pa.string()) if field.name in coded else field for field in fields)
    names = schema.names
    rows = max(1000, CELLS_IN_A_BATCH // len(names))

    def batches() -> Iterator[pa.Table]:
        for part in parts:
            keys = ds.get_partition_keys(part.partition_expression)
            for batch in _stored_batches(part.open(), kind, rows):
                stored = dict(zip(batch.schema.names, batch.columns))
                columns = (stored[name] if name in stored else pa.repeat(keys.get(name), len(batch)) for name in names)
                yield pa.table([_plain(column.cast(to)) for column, to in zip(columns, schema.types)], names)

    index = {at for at, name in enumerate(names) if name in pandas.get("index_columns", ()) or "__index_level_" in name}
    text = {at for at, kind in enumerate(schema.types) if not _is_quantity(kind)}
    return Source(names, len(names), lambda: _joined(batches(), rows), text_columns=text, index_columns=index)


def _joined(batches: Iterator[pa.Table], most_rows: int) -> Iterator[pa.Table]:
    """Small parts are predicted together: faster, and rounded as the rows of one file are."""
    waiting: list[pa.Table] = []
    rows = 0
    for batch in batches:
        if waiting and (rows + len(batch) > most_rows or batch.schema != waiting[0].schema):
            yield pa.concat_tables(waiting)
            waiting, rows = [], 0
        waiting.append(batch)
        rows += len(batch)
    if waiting:
        yield pa.concat_tables(waiting)


def read_sheet(file: IO[bytes], format: FileFormat, layout: Layout | None) -> Source:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(file)
        if format.sheet and format.sheet not in book.sheet_names:
            raise ValueError(f"it has no sheet {format.sheet!r}, only {', '.join(book.sheet_names)}")
        names = [format.sheet] if format.sheet else book.sheet_names
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheet = next((sheet for sheet in map(load, names) if min(sheet.height, sheet.width) > 1), None)
        sheet = sheet or load(names[0])
        rows = sheet.to_python(skip_empty_area=not format.skip_rows)[format.skip_rows :]
    except CalamineError as error:
        raise ValueError(str(error)) from None
    head = [[_as_text(_sheet_value(cell)) for cell in row] for row in rows[:HEAD_ROWS]]
    first, width, header, notes = outline(head, format, layout)
    if len(names) > 1:
        notes.append(f"read the sheet {sheet.name!r}; --sheet names another")
    columns = [_sheet_column([row[index] for row in rows[first + header :]]) for index in range(width)]
    return _from_values(head[first] if header else None, columns, format, notes=notes, hand_made=True)


def read_json(open_text: Callable[[], IO[str]], format: FileFormat, layout: Layout | None) -> Source:
    """An object on each line."""
    records = []
    with open_text() as file:
        for number, line in enumerate(file, 1):
            try:
                records += [{**json.loads(line)}] if line.strip() else []
            except (ValueError, TypeError):
                raise ValueError(f"line {number} is not a JSON object, as each must be in JSON Lines") from None
    if len(records) == 1 and all(isinstance(value, dict | list) for value in records[0].values()):
        raise ValueError("it is one JSON object; save it as JSON Lines, with an object for each row")
    names = list({name: None for record in records for name in record})
    return _from_values(names, [[record.get(name) for record in records] for name in names], format)


def _stored_batches(file: pa.NativeFile, kind: str, rows: int) -> Iterator[pa.RecordBatch]:
    """A dataset's own scanner would read ahead without bound."""
    import pyarrow.parquet as pq

    if kind == "parquet":
        return pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False).iter_batches(rows, use_threads=False)
    reader = pa.ipc.open_file(file)
    return map(reader.get_batch, range(reader.num_record_batches))


def _from_values(names: list[str] | None, columns: Sequence[list[Any]], format: FileFormat, **details: Any) -> Source:
    arrays = [_column(names[at] if names else str(at), values, format.decimal) for at, values in enumerate(columns)]
    table = pa.table(arrays, [str(index) for index in range(len(arrays))])
    text = {at for at, values in enumerate(columns) if all(isinstance(value, str | None) for value in values)}
    return Source(names, len(columns), lambda: [table], text_columns=text, **details)


def _column(name: str, values: list[Any], decimal: str | None) -> pa.Array:
    """Values of several types are read like a text file's cells. Arrow would take a number among dates for one."""
    types = set(map(type, values)) - {type(None)}
    if len(types) < 2 or types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return _plain(pa.array(values))
    for value in values if float in types and not decimal else ():
        if isinstance(value, str) and re.fullmatch(r"\W*\d[\d.]*,\d+\W*", value):
            raise ValueError(f"column {name!r} has the text {value!r} among numbers. Pass --decimal . or --decimal ,")
    texts = (str(value).replace(".", decimal or ".") if type(value) is float else _as_text(value) for value in values)
    return pa.array(texts, pa.string())


def _plain(column: pa.Array) -> pa.Array:
    """Quantities as they are, and all else as text."""
    if _is_quantity(column.type):
        return column
    if not pa.types.is_time(column.type):  # Arrow would add zeros that a text file or a user's frame lacks
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def _is_quantity(kind: pa.DataType) -> bool:
    is_other = pa.types.is_time(kind) or pa.types.is_null(kind) or pa.types.is_interval(kind)
    return (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)) and not is_other


def _sheet_column(cells: list[Any]) -> list[Any]:
    if datetime in map(type, cells):  # midnight comes as a date, which would make Arrow drop the others' times
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return list(map(_sheet_value, cells))


def _sheet_value(cell: Any) -> Any:
    return None if cell == "" else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _as_text(value: Any) -> str:
    return "" if value is None else str(value)
