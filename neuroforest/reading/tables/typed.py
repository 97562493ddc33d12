"""Files whose cells have types of their own."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from neuroforest.reading.tables.cells import has_quantities
from neuroforest.reading.tables.outline import HEAD_ROWS, outline
from neuroforest.reading.tables.source import FileFormat, Source
from neuroforest.training.data import Layout

CELLS_IN_A_BATCH = 2_000_000


def read_arrow(files: list[Path] | bytes, kind: str, folder: Path) -> Source:
    """Parquet or Feather: files, whose folders may be named like year=2024, or the contents of one."""
    import pyarrow.dataset as ds

    format = ds.ParquetFileFormat(pre_buffer=False) if kind == "parquet" else ds.IpcFileFormat()
    if isinstance(files, bytes):
        data = ds.dataset(format.make_fragment(pa.py_buffer(files)).to_table())
    else:
        data = ds.dataset(list(map(str, files)), format=format, partitioning="hive", partition_base_dir=str(folder))
        schemas = [part.physical_schema for part in data.get_fragments()]
        if len({frozenset(schema.names) for schema in schemas}) > 1:
            raise ValueError("its files have different columns; name one of them")
        data = data.replace_schema(pa.unify_schemas([data.schema, *schemas], promote_options="permissive"))
    pandas = data.schema.pandas_metadata or {}
    order = {column["field_name"]: at for at, column in enumerate(pandas.get("columns", []))}
    names = sorted(data.schema.names, key=lambda name: order.get(name, len(order)))  # as before partitioning
    index = {at for at, name in enumerate(names) if name in pandas.get("index_columns", ()) or "__index_level_" in name}

    def batches() -> Iterator[pa.Table]:
        rows = max(1000, CELLS_IN_A_BATCH // len(names))
        for batch in data.to_batches(
            names, batch_size=rows, batch_readahead=0, fragment_readahead=0, use_threads=False
        ):
            yield pa.table([_plain(column) for column in batch.columns], names)

    text = {at for at, name in enumerate(names) if not has_quantities(data.schema.field(name))}
    return Source(names, len(names), batches, text_columns=text, index_columns=index)


def read_sheet(file: IO[bytes], format: FileFormat, layout: Layout | None) -> Source:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(file)
        if (name := format.sheet or book.sheet_names[0]) not in book.sheet_names:
            raise ValueError(f"it has no sheet {name!r}, only {', '.join(book.sheet_names)}")
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=not format.skip_rows)[
            format.skip_rows :
        ]
    except CalamineError as error:
        raise ValueError(str(error)) from None
    head = [[_as_text(_sheet_value(cell)) for cell in row] for row in rows[:HEAD_ROWS]]
    first, width, header, notes = outline(head, format, layout)
    if len(book.sheet_names) > 1 and not format.sheet:
        notes.append(f"read the first sheet, {name!r}; --sheet names another")
    columns = [_sheet_column([row[index] for row in rows[first + header :]]) for index in range(width)]
    return _from_values(head[first] if header else None, columns, notes=notes, hand_made=True)


def read_json(open_text: Callable[[], IO[str]], format: FileFormat, layout: Layout | None) -> Source:
    """An object on each line."""
    records = []
    with open_text() as file:
        for number, line in enumerate(file, 1):
            try:
                records += [{**json.loads(line)}] if line.strip() else []
            except (ValueError, TypeError):
                raise ValueError(f"line {number} is not a JSON object, as each must be in JSON Lines") from None
    names = list({name: None for record in records for name in record})
    return _from_values(names, [[record.get(name) for record in records] for name in names])


def _from_values(names: list[str] | None, columns: Sequence[list[Any]], **details: Any) -> Source:
    arrays = []
    for values in columns:
        try:
            arrays.append(_plain(pa.array(values)))
        except (pa.ArrowException, OverflowError):  # of several types: read like a text file's
            arrays.append(pa.array(map(_as_text, values), pa.string()))
    table = pa.table(arrays, [str(index) for index in range(len(arrays))])
    text = {at for at, values in enumerate(columns) if all(isinstance(value, str | None) for value in values)}
    return Source(names, len(columns), lambda: [table], text_columns=text, **details)


def _plain(column: pa.Array) -> pa.Array:
    """Quantities as they are, and all else as text."""
    if has_quantities(column):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return pa.array(map(_as_text, column.to_pylist()), pa.string())


def _sheet_column(cells: list[Any]) -> list[Any]:
    if datetime in map(type, cells):  # midnight comes as a date, which would make Arrow drop the others' times
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return list(map(_sheet_value, cells))


def _sheet_value(cell: Any) -> Any:
    return None if cell == "" else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _as_text(value: Any) -> str:
    return "" if value is None else str(value)
