"""`neuroforest predict`."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from neuroforest.cli.flags import add_device_flag, add_format_flags, from_flags
from neuroforest.cli.output import Batch, check_destination, write_predictions
from neuroforest.cli.predict_images import image_files, predict_images
from neuroforest.reading.sources import column_index, locate, open_later, read_arrays
from neuroforest.reading.tables import FileFormat, is_table_file
from neuroforest.reports.console import listed, tell
from neuroforest.training.arrays import ArrayEncoder
from neuroforest.training.columns import CategoryColumn, NumberColumn, TableEncoder
from neuroforest.training.data import Inputs
from neuroforest.training.predictor import DESCRIPTION_FILE, ROWS_ENCODED_AT_ONCE, WEIGHTS_FILE, Predictor

OUTPUTS_AT_ONCE = 2**22


def run(argv: list[str]) -> None:
    purpose = "Write a saved model's predictions, a line for each row."
    parser = argparse.ArgumentParser("neuroforest predict", description=purpose, allow_abbrev=False)
    add = parser.add_argument
    add("folder", metavar="DIR", help="the folder that train wrote")
    add("data", metavar="DATA", help="rows like the training data; the target may be absent")
    add("more", nargs="*", metavar="IMAGES", help="if DATA is an image file or a folder of them, any more")
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--explain", action="store_true", help="add each column's share of the raw prediction")
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy it to the output; repeatable")
    add("--out", type=Path, metavar="FILE", help="a .csv or .parquet file (default: CSV on standard output)")
    add_device_flag(parser)
    add_format_flags(parser)
    args = parser.parse_intermixed_args(argv)

    images = image_files([args.data, *args.more])
    model_files = [Path(args.folder, name) for name in (DESCRIPTION_FILE, WEIGHTS_FILE)]
    check_destination(args.out, [*(images or [Path(args.data)]), *model_files])
    predictor = Predictor.load(args.folder, args.device)
    classes = predictor.encoder.classes
    if args.probabilities and classes is None:
        raise ValueError("--probabilities needs a classifier, and this model does regression")
    if args.explain:
        predictor.explain(pd.DataFrame())  # a model that cannot is refused before any output
    if images:
        batches = predict_images(predictor, images, args.keep)
    else:
        batches = _predict_table(predictor, args) if is_table_file(args.data) else _predict_arrays(predictor, args)
    write_predictions(batches, classes, args.out, probabilities=args.probabilities, targets=predictor.target_names)


def _predict_arrays(predictor: Predictor, args: argparse.Namespace) -> Iterator[Batch]:
    if args.keep:
        raise ValueError(f"{args.data} has no columns to --keep")
    dataset = read_arrays(args.data, labelled=False)
    if dataset.test:
        tell(f"predicting the {len(dataset.test):,} test rows of {args.data}")
    yield _batch(predictor, (dataset.test or dataset).inputs, pd.DataFrame(), args.explain)


def _batch(predictor: Predictor, inputs: Inputs, kept: pd.DataFrame, explain: bool) -> Batch:
    if not explain:
        return kept, predictor.predict(inputs)
    raw, shares = predictor.predict_raw(inputs), predictor.explain(inputs)
    classes = predictor.encoder.classes or []
    outputs = predictor.target_names or (classes[1:] if len(classes) == 2 else classes)
    columns = {}
    for index, ending in enumerate([f" for {name}" for name in outputs] or [""]):
        columns[f"raw{ending}"] = raw[:, index]
        columns[f"baseline{ending}"] = np.full(len(raw), predictor.baseline[index])
        for name, own in zip(predictor.encoder.column_names, shares[:, :, index].T):
            columns[f"share {name}{ending}"] = own
    return kept, predictor.predict(inputs), columns


def _predict_table(predictor: Predictor, args: argparse.Namespace) -> Iterator[Batch]:
    """The kept columns and the outputs, batch by batch."""
    encoder, names = predictor.encoder.inputs, predictor.encoder.column_names
    if isinstance(encoder, TableEncoder):
        numbers = [column.name for column in encoder.columns if isinstance(column, NumberColumn)]
    elif names:
        numbers = names
    else:
        raise ValueError(f"the model takes arrays of shape {encoder.source_shape}, and {args.data} is a table")

    table = open_later(Path(args.data), from_flags(FileFormat, args), predictor.layout, predicting=True)
    for note in table.notes:
        tell(note)
    columns = locate(table, predictor.layout, names, numbers)
    kept = list(dict.fromkeys(column_index(table, name, "--keep") for name in args.keep))
    if not table.rows:
        yield _batch(predictor, pd.DataFrame(), pd.DataFrame(columns=[table.names[i] for i in kept]), args.explain)
    task, unseen = predictor.recipe.task, _Unseen(encoder)
    width = task.outputs * (len(names) if args.explain else 1) + math.prod(task.shape)
    size = min(ROWS_ENCODED_AT_ONCE, OUTPUTS_AT_ONCE // width + 256)
    for frame, copies in table.frames(columns, kept, size):
        unseen.count(frame)
        yield _batch(predictor, frame, copies, args.explain)
    if unseen.rows:
        examples = listed([f"{cell!r} in {name!r}" for name, cell in unseen.examples.items()])
        rows = f"{unseen.rows:,} of {table.rows:,} rows"
        tell(f"{rows} have a category that training never saw, such as {examples}")


class _Unseen:
    """The rows with a new category, and each column's first."""

    def __init__(self, encoder: TableEncoder | ArrayEncoder) -> None:
        self.columns = [column for column in encoder.columns if isinstance(column, CategoryColumn)]
        self.rows = 0
        self.examples: dict[str, str] = {}

    def count(self, frame: pd.DataFrame) -> None:
        has_one = np.zeros(len(frame), bool)
        for column in self.columns:
            if (unseen := column.unseen(frame[column.name])).any():
                self.examples.setdefault(column.name, frame[column.name].iloc[unseen.argmax()])
                has_one |= unseen
        self.rows += int(has_one.sum())
