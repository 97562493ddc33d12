"""From what a user names as DATA to a `Dataset`: which column is the target, and which are no inputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from neuroforest.reading.images import read_images
from neuroforest.reading.tables import FileFormat, Table, is_table_file
from neuroforest.reading.tables.outline import plain_name
from neuroforest.reading.targets import are_quantities, last_filled, read_groups, read_targets, read_weights
from neuroforest.reports.console import listed
from neuroforest.reports.overlap import IDENTIFIER_NAME, LIKELY_IDENTIFIER_NAME
from neuroforest.training.column_kinds import are_measurements
from neuroforest.training.data import Dataset, Layout
from neuroforest.training.spellings import Spellings

SERIAL_DAYS = (25_569, 54_789)  # a spreadsheet's numbers for 1970 and 2050
_IDENTIFIER_ENDING = re.compile(r".*(id|key|code|no|nr|num|number|#)\.?", re.IGNORECASE)  # but also "paid"


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileFormat):
    """What the columns are for. Each is given by name, or by index from 0."""

    target: str | Sequence[str] | None = None  # by default the last
    group: str | None = None
    weight: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    regression: bool | None = None
    signal: bool | None = None
    image_size: int | None = None  # the most that a side of an image file may measure


def read_dataset(source: str | Path, options: ReadOptions | None = None, test: str | Path | None = None) -> Dataset:
    """`source` is a table file, a folder of idx or CIFAR files, an .npz, or "digits". So is `test`."""
    options = options or ReadOptions()
    if is_table_file(source):
        dataset = _read_table(Path(source), options)
    else:
        dataset = _read_array_file(source, options, keep_test=test is None)
    if test is None:
        return dataset
    other = read_like(dataset, test, options)
    return replace(dataset, test=other, notes=(*dataset.notes, *(f"test file: {note}" for note in other.notes)))


def read_like(dataset: Dataset, source: str | Path, options: ReadOptions, flag: str = "--test") -> Dataset:
    """More rows with their targets, read as `dataset` was. Of arrays that come with a test set, those of that set."""
    if dataset.layout:
        if not is_table_file(source):
            raise ValueError(f"{flag} {source} must be a table file, like the training data")
        return _read_later_table(dataset, open_later(Path(source), options, dataset.layout))
    shape = list(dataset.inputs.shape[1:])
    found = read_arrays(source, size=shape)
    if (own := list(found.inputs.shape[1:])) != shape:
        raise ValueError(f"{flag} {source} has rows of shape {own}, and the training rows {shape}")
    return _with_checked_targets(found.test or found, dataset.regression, source)


def _read_array_file(source: str | Path, options: ReadOptions, *, keep_test: bool) -> Dataset:
    if any([options.target, options.group, options.weight, options.drop, options.categorical, options.numeric]):
        raise ValueError(f"{source} has no named columns for options such as --target or --drop to choose")
    dataset = read_arrays(source, size=options.image_size)
    regression = options.regression
    if regression is None:  # images and signals with whole-number labels have classes, however many
        is_table = dataset.inputs.ndim == 2 and dataset.targets.dtype.kind in "iu"
        regression = are_quantities(dataset.targets.astype(float) if is_table else dataset.targets)
    test = _with_checked_targets(dataset.test, regression, source) if dataset.test and keep_test else None
    return replace(_with_checked_targets(dataset, regression, source), test=test, signal=options.signal)


def _with_checked_targets(rows: Dataset, regression: bool, source: str | Path) -> Dataset:
    if regression and rows.targets.dtype.kind not in "biuf":
        raise ValueError(f"regression needs numbers, and the targets of {source} are text")
    if rows.targets.dtype.kind == "f" and not np.isfinite(rows.targets).all():
        raise ValueError(f"the targets of {source} hold NaN or infinity")
    return replace(rows, targets=rows.targets.astype(float), regression=True) if regression else rows


def read_arrays(source: str | Path, *, labelled: bool = True, size: int | Sequence[int] | None = None) -> Dataset:
    if source != "digits":
        return read_images(Path(source), labelled=labelled, size=size)
    from sklearn.datasets import load_digits  # takes a second to import

    digits = load_digits()
    return Dataset(digits.images[:, None].astype(np.float32), digits.target)


def open_later(path: Path, format: FileFormat, layout: Layout, *, predicting: bool = False) -> Table:
    """A file for testing or prediction, read with what the training file has settled."""
    stated = {name: getattr(format, name) or getattr(layout, name) for name in ("date_format", "first_year")}
    return Table(path, replace(format, missing=[*layout.missing, *format.missing], **stated), layout, predicting)


def locate(table: Table, layout: Layout, wanted: Sequence[str], valued: Collection[str]) -> dict[str, int]:
    """Where `table` has the training file's `wanted` columns: by name or, if either has no header, by order.

    Those that are `valued` must hold numbers or dates.
    """
    names = _names_as_trained(table, layout)
    found = _find_names(names, wanted)
    if absent := [name for name in wanted if name not in found]:
        raise ValueError(f"{table.path} lacks the columns {_quoted(absent)}; it has {_quoted(names)}")
    renamed = {*names} - {*layout.columns, *(table.source.names or ())}  # a repeat gets .1, and training's had none
    if twice := [name for name, index in found.items() if f"{names[index]}.1" in renamed]:
        raise ValueError(f"{table.path} has more than one column named {_quoted(twice)}; rename or remove the others")
    for name in valued:
        table.settle(found[name], like=name)
    return found


def _names_as_trained(table: Table, layout: Layout) -> list[str]:
    return table.names if table.header and layout.header else layout.names_by_order(len(table.names), table.path)


def column_index(table: Table, name: str, flag: str) -> int:
    index = _find_names(table.names, [name]).get(name)
    if index is None and re.fullmatch(r"-?\d+", name) and -len(table.names) <= int(name) < len(table.names):
        index = int(name) % len(table.names)
    if index is None:
        raise ValueError(f"{flag} {name}: {table.path} has no such column. It has {_quoted(table.names)}")
    return index


def _read_table(path: Path, options: ReadOptions) -> Dataset:
    table = Table(path, options)
    names = table.names
    if len(names) < 2:
        raise ValueError(f"{path} has one column only. If something divides it, pass --delimiter")

    def named(flag: str, given: str | Sequence[str] | None) -> list[int]:
        return [column_index(table, name, flag) for name in ([given] if isinstance(given, str) else given or ())]

    grouping, weighing = named("--group", options.group), named("--weight", options.weight)
    as_text, as_values = named("--categorical", options.categorical), named("--numeric", options.numeric)
    chosen, stated = list(dict.fromkeys(named("--target", options.target))), {*as_text, *as_values}
    dropped = dict.fromkeys({*table.source.index_columns} - {*stated, *chosen}, "pandas' index")
    dropped |= dict.fromkeys(named("--drop", options.drop), "as asked")
    others = sorted({*range(len(names))} - {*dropped, *grouping, *weighing})
    chosen = chosen or [last_filled(table, others)]
    if not (inputs := sorted({*others} - {*chosen})):
        raise ValueError(f"{path} has no column left to learn from, only the target")
    for index, reader in enumerate(table.readers):
        if reader.is_text and reader.sums and reader.units:
            reader.is_text = not are_measurements({*table.text(index)} - {None}, reader.filled)
    for index in inputs:
        if index in as_values or not (index in as_text or IDENTIFIER_NAME.fullmatch(names[index])):
            table.settle(index, required=index in as_values)
    frame = table.frame({names[index]: index for index in inputs})
    for index in sorted({*inputs} - stated):
        if _is_identifier(frame[names[index]], leads=index == 0, header=table.header):
            dropped[index] = "an identifier (--numeric keeps one that holds numbers)"

    notes = [*table.notes, *(f"dropped {names[index]!r}: {reason}" for index, reason in sorted(dropped.items()))]
    notes += _doubts(table, frame, sorted({*inputs} - {*dropped, *stated}))
    targets, regression = read_targets(table, chosen, options.regression)
    if options.regression is None and len(chosen) == 1 and (regression or table.readers[chosen[0]].units):
        other = "classification" if regression else "regression"
        notes.append(f"the task is a guess from the target's numbers; if it is wrong, pass --task {other}")
    settled = [reader for reader in table.readers if reader.reading]
    layout = Layout(
        names,
        names[chosen[0]],
        table.header,
        list(options.missing),
        options.date_format,
        options.encoding,
        table.source.delimiter,
        spellings={reader.name: reader.spelling for reader in settled if reader.spelling},
        units={reader.name: reader.unit for reader in settled if reader.unit},
        first_year=options.first_year,
        more_targets=[names[index] for index in chosen[1:]],
    )
    groups, group_labels = read_groups(table, *grouping) if grouping else (None, None)
    dataset = Dataset(
        frame.drop(columns=[names[index] for index in inputs if index in dropped]),
        targets,
        weights=read_weights(table, *weighing) if weighing else None,
        groups=groups,
        group_labels=group_labels,
        regression=regression,
        signal=options.signal,
        layout=layout,
        notes=tuple(notes),
    )
    return _usable_rows(dataset, path)


def _doubts(table: Table, frame: pd.DataFrame, columns: list[int]) -> list[str]:
    """Notes on columns that are read as the file has them, which may not be as they were meant."""
    readers = [table.readers[index] for index in columns]
    as_text = [reader.name for reader in readers if reader.is_text and reader.sums and reader.units]
    large = [frame[reader.name] for reader in readers if not reader.unit and reader.largest > SERIAL_DAYS[0]]
    serial = [each.name for each in large if each.dtype.kind == "f" and each.dropna().between(*SERIAL_DAYS).all()]
    doubts = {
        "numbers held as text stay text (--numeric makes them numbers)": as_text,
        "if these are a spreadsheet's serial dates, save them as dates to learn from weekday and season": serial,
    }
    return [f"{doubt}: {_quoted(names)}" for doubt, names in doubts.items() if names]


def _read_later_table(dataset: Dataset, table: Table) -> Dataset:
    """Groups keep the numbers that they have in `dataset`, and new ones get -1."""
    layout, inputs, labels = dataset.layout, dataset.inputs, dataset.group_labels
    assert layout and isinstance(inputs, pd.DataFrame)
    valued = [name for name, column in inputs.items() if column.dtype.kind in "fM" and column.notna().any()]
    columns = locate(table, layout, [*inputs.columns, *layout.targets], valued)
    targets, _ = read_targets(table, [columns.pop(name) for name in layout.targets], dataset.regression)
    rows = Dataset(table.frame(columns), targets, regression=dataset.regression, notes=tuple(table.notes))
    if labels is not None and (found := _find_names(_names_as_trained(table, layout), [labels.name])):
        rows = replace(rows, groups=labels.get_indexer(table.text(found[labels.name])))
    return _usable_rows(rows, table.path)


def _usable_rows(dataset: Dataset, path: Path) -> Dataset:
    unlabelled = pd.isna(dataset.targets).reshape(len(dataset), -1).any(axis=1)
    usable = ~unlabelled & (True if dataset.weights is None else dataset.weights > 0)
    if not usable.any():
        raise ValueError(f"{path} has no row with a target" + ("" if unlabelled.all() else " and a weight"))
    if usable.all():
        return dataset
    note = f"left out {(~usable).sum():,} rows with no target" + ("" if dataset.weights is None else " or weight")
    return replace(dataset.take(np.flatnonzero(usable)), notes=(*dataset.notes, note))


def _is_identifier(column: pd.Series, *, leads: bool, header: bool) -> bool:
    """Nearly all different, and called an id, or else whole numbers that were handed out as one."""
    name = str(column.name)
    if IDENTIFIER_NAME.fullmatch(name):
        return column.nunique() > 0.9 * len(column)
    if column.dtype.kind != "f" or ((values := column.to_numpy())[:100] % 1 > 0).any():
        return False
    steps, least = np.diff(values), column.min()
    if (steps == 1).all() and (not 1700 < least < 2100 if len(values) >= 20 else leads and least in (0, 1)):
        return True  # it numbers the rows, and so gives away any order that they are in
    is_hinted = _IDENTIFIER_ENDING.fullmatch(name) or LIKELY_IDENTIFIER_NAME.fullmatch(name)
    is_serial = is_hinted and ((steps > 0).all() or column.max() - least < 2 * len(values))
    is_code = is_serial or (leads and not header and least >= 10_000)
    return bool(is_code and not (values % 1 > 0).any() and column.nunique() > 0.9 * len(values))


def _find_names(names: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
    """The index of each name that is there, or of the one that differs from it only in case, spaces or underscores."""
    found = Spellings(names, plain_name).find(wanted).tolist()
    return {name: index for name, index in zip(wanted, found) if index >= 0}


def _quoted(names: Sequence[str]) -> str:
    return listed([repr(name) for name in names])
