"""What a run tells the user: what it understood of the data, and how it did."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neuroforest.reports.console import listed
from neuroforest.reports.overlap import overlap_cautions
from neuroforest.training.arrays import ArrayEncoder
from neuroforest.training.columns import CategoryColumn, NumberColumn, TableEncoder, TimeColumn
from neuroforest.training.data import Dataset
from neuroforest.training.encoding import Encoder

_TOO_LONG = ("classes", "confusion", "confusion_cells", "by_target")


def summarize_data(dataset: Dataset, test_rows: int, encoder: Encoder, notes: list[str]) -> list[tuple[str, str]]:
    """Topics and what there is to say of each. `dataset` holds the training rows."""
    header = "; the file has no header" if dataset.layout and not dataset.layout.header else ""
    given = f"{len(dataset.validation):,} to choose the epoch, " if dataset.validation else ""
    lines = [("rows", f"{len(dataset):,} to learn from, {given}{test_rows:,} held out for the test{header}")]
    lines.append(("target", _target(dataset, encoder)))
    lines += _columns(encoder.inputs) if isinstance(encoder.inputs, TableEncoder) else [_arrays(encoder.inputs)]
    return lines + [("note", note) for note in (*dataset.notes, *notes)]


def summarize_result(metrics: dict[str, Any], scores: dict[str, Any], out: Path | None) -> list[tuple[str, str]]:
    """The scores that are short enough to read, and where the rest is."""
    lines = [
        (name, _score(value))
        for name, value in scores.items()
        if name not in _TOO_LONG and value is not None and np.size(value) <= 256
    ]
    lines += [(f"for {name}", _score(own)) for name, own in list(scores.get("by_target", {}).items())[:12]]
    if isinstance(importances := metrics.get("importances"), dict):
        ranked = sorted(importances, key=importances.__getitem__, reverse=True)
        lines.append(("importance", listed([f"{name} {importances[name]:.0%}" for name in ranked], 6)))
    lines += [("caution", caution) for caution in overlap_cautions(metrics)]
    training = "{epochs} epochs in {train_seconds:.1f} s on the {backend} back end; kept epoch {best_epoch}"
    return [*lines, ("trained", training.format(**metrics)), *([("saved", str(out))] if out else [])]


def _score(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_score(part)}" for name, part in value.items() if name not in _TOO_LONG)
    return np.array2string(np.array(value), max_line_width=80, precision=4, suppress_small=True, floatmode="fixed")


def _target(dataset: Dataset, encoder: Encoder) -> str:
    name = f"column {dataset.layout.target!r}, " if dataset.layout else ""
    if dataset.layout and dataset.layout.more_targets:
        name = f"columns {listed([repr(target) for target in dataset.layout.targets])}, "
    if encoder.multilabel:
        return f"{name}labels, of which a row may have any"
    if encoder.classes is None:
        losses = {"squared_error": "", "quantile": f", for their {encoder.quantile:g} quantile"}
        loss = losses.get(encoder.loss, f", under the {encoder.loss} loss")
        return f"{name}regression on values from {dataset.targets.min():.6g} to {dataset.targets.max():.6g}{loss}"
    counts = pd.Series(dataset.targets).value_counts()
    return f"{name}{len(counts)} classes: " + listed([f"{label} ({counts[label]:,})" for label in encoder.classes])


def _columns(encoder: TableEncoder) -> list[tuple[str, str]]:
    numbers = [column for column in encoder.columns if isinstance(column, NumberColumn)]
    categories = [column for column in encoder.columns if isinstance(column, CategoryColumn)]
    topics = {
        "numbers": [column.name for column in numbers if not isinstance(column, TimeColumn)],
        "dates": [f"{c.name} ({', '.join(['trend', *c.cycles])})" for c in numbers if isinstance(c, TimeColumn)],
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
