"""From what a user names as DATA to a `Dataset`: which column is the target, and which are no inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from neuroforest.reading.images import read_images
from neuroforest.reading.tables import FileFormat, Table, open_table
from neuroforest.reading.tables.cells import EMPTY_NUMBER
from neuroforest.reports.summary import listed
from neuroforest.training.data import Dataset, Layout

MOST_NUMBERED_CLASSES = 30
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|index|unnamed: 0|__index_level_0__)|.*[a-z]I[dD]")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileFormat):
    """What the columns are for. Each is given by name, or by index from 0."""

    target: str | None = None  # by default the last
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
        return dataset if test is None else _with_test_table(dataset, test, options)
    if any([options.target, options.group, options.weight, options.drop, options.categorical, options.numeric]):
        raise ValueError(f"{source} has no named columns for options such as --target or --drop to choose")
    dataset = read_arrays(source, size=options.image_size)
    if test is not None:
        other = read_arrays(test, size=dataset.inputs.shape[1:])
        dataset = replace(dataset, test=other.test or other)
    if dataset.test and dataset.test.inputs.shape[1:] != dataset.inputs.shape[1:]:
        shapes = [list(part.inputs.shape[1:]) for part in (dataset, dataset.test)]
        raise ValueError(f"the training rows have shape {shapes[0]}, but the test rows {shapes[1]}")
    regression = options.regression
    if regression is None:  # images and signals with whole-number labels have classes, however many
        is_table = dataset.inputs.ndim == 2 and dataset.targets.dtype.kind in "iu"
        regression = _are_quantities(dataset.targets.astype(float) if is_table else dataset.targets)

    def checked(part: Dataset) -> Dataset:
        if regression and part.targets.dtype.kind not in "biuf":
            raise ValueError(f"regression needs numbers, and the targets of {source} are text")
        if part.targets.dtype.kind == "f" and not np.isfinite(part.targets).all():
            raise ValueError(f"the targets of {source} hold NaN or infinity")
        return replace(part, targets=part.targets.astype(float), regression=True) if regression else part

    return replace(checked(dataset), test=dataset.test and checked(dataset.test), signal=options.signal)


def is_table_file(source: str | Path) -> bool:
    path = Path(source)
    return not (source == "digits" or path.is_dir() or path.suffix.lower() == ".npz")


def read_arrays(source: str | Path, *, labelled: bool = True, size: int | Sequence[int] | None = None) -> Dataset:
    if source != "digits":
        return read_images(Path(source), labelled=labelled, size=size)
    from sklearn.datasets import load_digits  # takes a second to import

    digits = load_digits()
    return Dataset(digits.images[:, None].astype(np.float32), digits.target)


def later_format(format: FileFormat, layout: Layout) -> FileFormat:
    """`format` for a test or prediction file, with what the training file has settled."""
    return replace(
        format,
        expects_header=layout.header,
        known_names=layout.columns if layout.header else (),
        known_decimal=layout.decimal,
        missing=[*layout.missing, *format.missing],
        date_format=format.date_format or layout.date_format,
    )


def locate(table: Table, layout: Layout, wanted: Sequence[str]) -> dict[str, int]:
    """Where `table` has the training file's `wanted` columns: by name or, if either has no header, by order."""
    if table.header and layout.header:
        found = {name: _find_name(table.names, name) for name in wanted}
        absent = [name for name, index in found.items() if index is None]
        if absent:
            raise ValueError(f"{table.path} lacks the columns {_quoted(absent)}; it has {_quoted(table.names)}")
        return {name: index for name, index in found.items() if index is not None}
    names = layout.names_by_order(len(table.names), table.path)
    if not set(wanted) <= set(names):
        raise ValueError(f"{table.path} has {len(names)} columns, and needs the target too")
    return {name: names.index(name) for name in wanted}


def column_index(table: Table, name: str, flag: str) -> int:
    index = _find_name(table.names, name)
    if index is None and re.fullmatch(r"-?\d+", name) and -len(table.names) <= int(name) < len(table.names):
        index = int(name) % len(table.names)
    if index is None:
        raise ValueError(f"{flag} {name}: {table.path} has no such column. It has {_quoted(table.names)}")
    return index


def _read_table(path: Path, options: ReadOptions) -> Dataset:
    with open_table(path, options) as table:
        if len(table.names) < 2:
            raise ValueError(f"{path} has one column only. If spaces or the like divide it, pass --delimiter")

        def named(flag: str, *names: str | None) -> set[int]:
            return {column_index(table, name, flag) for name in names if name is not None}

        dropped, grouping = named("--drop", *options.drop), named("--group", options.group)
        weighing = named("--weight", options.weight)
        as_text, as_numbers = named("--categorical", *options.categorical), named("--numeric", *options.numeric)
        others = [index for index in range(len(table.names)) if index not in dropped | grouping | weighing]
        (target,) = named("--target", options.target) or {_last_filled(table, others)}
        inputs = [index for index in others if index != target]
        if not inputs:
            raise ValueError(f"{path} has no column left to learn from, only the target")
        identifiers = {i for i in inputs if _IDENTIFIER_NAME.fullmatch(table.names[i])} - as_numbers
        numeric = table.find_numeric([i for i in inputs if i not in as_text | identifiers], required=as_numbers)
        frame = table.frame({table.names[index]: index for index in inputs}, {table.names[index] for index in numeric})

        notes = [*table.notes, *(f"dropped {table.names[index]!r}: as asked" for index in sorted(dropped))]
        for index in sorted(set(inputs) - as_text - as_numbers):
            name = table.names[index]
            if _is_identifier(frame[name], named_so=index in identifiers, leads=index == 0, header=table.header):
                notes.append(f"dropped {name!r}: an identifier (--numeric keeps one that holds numbers)")
                del frame[name]
        targets, regression = _read_targets(table, target, options.regression)
        layout = Layout(
            table.names, table.names[target], table.header, list(options.missing), options.date_format, table.decimal
        )
        dataset = Dataset(
            frame,
            targets,
            weights=_read_weights(table, *weighing) if weighing else None,
            groups=_read_groups(table, *grouping) if grouping else None,
            regression=regression,
            signal=options.signal,
            layout=layout,
            notes=tuple(notes),
        )
    return _usable_rows(dataset, path)


def _with_test_table(dataset: Dataset, source: str | Path, options: ReadOptions) -> Dataset:
    assert dataset.layout and isinstance(dataset.inputs, pd.DataFrame)
    if not is_table_file(source):
        raise ValueError(f"--test {source} must be a table file, like the training data")
    path = Path(source)
    with open_table(path, later_format(options, dataset.layout)) as table:
        columns = locate(table, dataset.layout, [*dataset.inputs.columns, dataset.layout.target])
        target = columns.pop(dataset.layout.target)
        numbers = dataset.inputs.select_dtypes("number").dropna(axis=1, how="all").columns
        table.require_numbers([columns[name] for name in numbers])
        frame = table.frame(columns, numbers)
        targets, _ = _read_targets(table, target, dataset.regression)
    test = _usable_rows(Dataset(frame, targets, regression=dataset.regression, notes=tuple(table.notes)), path)
    return replace(dataset, test=test, notes=(*dataset.notes, *(f"test file: {note}" for note in test.notes)))


def _read_column(table: Table, index: int, *, numeric: bool) -> np.ndarray:
    column = table.frame({"column": index}, ["column"] if numeric else [])["column"]
    return column.to_numpy(dtype=float if numeric else object)


def _read_targets(table: Table, index: int, regression: bool | None) -> tuple[np.ndarray, bool]:
    """Numbers for regression; else labels, which stay text. Either has NaN or None in its gaps."""
    labels, numbers = (_read_column(table, index, numeric=numeric) for numeric in (False, True))
    if regression is None:
        mostly_numbers = np.isfinite(numbers).sum() > pd.notna(labels).sum() / 2
        regression = bool(mostly_numbers) and _are_quantities(numbers[~np.isnan(numbers)])
    if regression:
        table.require_numbers([index])
        if np.isinf(numbers).any():
            raise ValueError(f"{table.path}: the target {table.names[index]!r} holds infinity")
        return numbers, True
    text = pd.Series(labels, dtype=object)
    words = text[np.isnan(numbers)].dropna().str.lower()
    if len(words) < len(text) / 2 and words.isin(EMPTY_NUMBER).all():  # numbered classes: 1.0 is 1, NA a gap
        same_class = text.str.replace(r"\.0+$", "", regex=True).where(~np.isnan(numbers))
        return text.groupby(same_class).transform("first").to_numpy(dtype=object), False
    return labels, False


def _are_quantities(targets: np.ndarray) -> bool:
    """Are these numbers to regress on? Whole numbers with few values, or stored as integers, are classes."""
    if targets.dtype.kind != "f":
        return False
    values = np.unique(targets)
    most_classes = min(MOST_NUMBERED_CLASSES, max(2, len(targets) // 3))
    return len(values) > 2 and bool(len(values) > most_classes or (values % 1).any())


def _read_weights(table: Table, index: int) -> np.ndarray:
    table.require_numbers([index])
    weights = _read_column(table, index, numeric=True)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"--weight {table.names[index]}: every row needs a finite weight of at least 0")
    return weights


def _read_groups(table: Table, index: int) -> np.ndarray:
    groups, _ = pd.factorize(_read_column(table, index, numeric=False))
    if (groups < 0).any():
        raise ValueError(f"--group {table.names[index]}: {(groups < 0).sum():,} rows have no group")
    return groups


def _usable_rows(dataset: Dataset, path: Path) -> Dataset:
    unlabelled = pd.isna(dataset.targets)
    usable = ~unlabelled & (True if dataset.weights is None else dataset.weights > 0)
    if not usable.any():
        raise ValueError(f"{path} has no row with a target" + ("" if unlabelled.all() else " and a weight"))
    if usable.all():
        return dataset
    note = f"left out {(~usable).sum():,} rows with no target" + ("" if dataset.weights is None else " or weight")
    return replace(dataset.take(np.flatnonzero(usable)), notes=(*dataset.notes, note))


def _last_filled(table: Table, columns: list[int]) -> int:
    """The default target. A separator at the end of every line makes an empty last column: pass over it."""
    for index in reversed(columns):
        if pd.notna(_read_column(table, index, numeric=False)).any():
            return index
    raise ValueError(f"{table.path} has no column left to be the target")


def _is_identifier(column: pd.Series, *, named_so: bool, leads: bool, header: bool) -> bool:
    """Nearly all different, and called an id or else first and a row number or (with no header) a long code."""
    if not (named_so or leads) or column.nunique() <= 0.9 * len(column):
        return False
    if named_so or column.dtype.kind != "f":
        return named_so
    values = column.to_numpy()
    counts_rows = values[0] in (0, 1) and (np.diff(values) == 1).all()
    return bool(counts_rows or (not header and values.min() >= 10_000 and not (values % 1).any()))


def _find_name(names: Sequence[str], name: str) -> int | None:
    """The index of `name`, or of the one name that differs from it only in case, spaces or underscores."""
    if name in names:
        return names.index(name)
    wanted, *loose = (re.sub(r"[\s_]", "", each).casefold() for each in (name, *names))
    matches = [index for index, other in enumerate(loose) if other == wanted]
    return matches[0] if len(matches) == 1 else None


def _quoted(names: Sequence[str]) -> str:
    return listed([repr(name) for name in names])
