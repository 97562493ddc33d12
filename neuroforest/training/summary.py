"""What was understood of the data, in words."""

from collections.abc import Sequence

import pandas as pd

from neuroforest.training.columns import CategoryColumn, NumberColumn, TableEncoder
from neuroforest.training.data import Dataset
from neuroforest.training.encoding import ArrayEncoder, Encoder


def summarize(dataset: Dataset, test_rows: int, encoder: Encoder) -> list[tuple[str, str]]:
    """Topics and what there is to say of each. `dataset` holds the training rows."""
    header = "; the file has no header" if dataset.layout and not dataset.layout.header else ""
    lines = [("rows", f"{len(dataset):,} to learn from, {test_rows:,} held out for the test{header}")]
    lines.append(("target", _target(dataset, encoder)))
    lines += _columns(encoder.inputs) if isinstance(encoder.inputs, TableEncoder) else [_arrays(encoder.inputs)]
    return lines + [("note", note) for note in dataset.notes]


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def _target(dataset: Dataset, encoder: Encoder) -> str:
    name = f"column {dataset.layout.target!r}, " if dataset.layout else ""
    if encoder.classes is None:
        return f"{name}regression on values from {dataset.targets.min():.6g} to {dataset.targets.max():.6g}"
    counts = pd.Series(dataset.targets).value_counts()
    return f"{name}{len(counts)} classes: " + listed([f"{label} ({counts[label]:,})" for label in encoder.classes])


def _columns(encoder: TableEncoder) -> list[tuple[str, str]]:
    numbers = [column for column in encoder.columns if isinstance(column, NumberColumn)]
    categories = [column for column in encoder.columns if isinstance(column, CategoryColumn)]
    topics = {
        "numbers": [column.name for column in numbers],
        "categories": [f"{column.name} ({len(column.rates or column.one_hot):,})" for column in categories],
        "with gaps": [c.name for c in numbers if c.flags_missing] + [c.name for c in categories if "" in c.one_hot],
        "dropped": [f"{name} ({reason})" for name, reason in encoder.dropped.items()],
    }
    return [(topic, listed(items)) for topic, items in topics.items() if items]


def _arrays(encoder: ArrayEncoder) -> tuple[str, str]:
    channels, *sizes = encoder.source_shape
    shape = f"{' x '.join(map(str, sizes))}, {channels} channel{'s' if channels > 1 else ''}"
    if encoder.columns:
        shape += f", from columns {encoder.columns[0]} to {encoder.columns[-1]} (--kind table for separate columns)"
    return "images" if len(sizes) == 2 else "signals", shape + (", flattened" if encoder.flatten else "")
