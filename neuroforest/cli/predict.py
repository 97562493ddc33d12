"""`neuroforest predict`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neuroforest.cli.flags import add_format_flags, from_flags
from neuroforest.cli.output import check_destination, write_predictions
from neuroforest.cli.predict_images import image_files, predict_images
from neuroforest.reading.sources import column_index, is_table_file, later_format, locate, read_arrays
from neuroforest.reading.tables import FileFormat, open_table
from neuroforest.training.columns import NumberColumn, TableEncoder
from neuroforest.training.predictor import DESCRIPTION_FILE, WEIGHTS_FILE, Predictor


def run(argv: list[str]) -> None:
    purpose = "Write a saved model's predictions, a line for each row."
    parser = argparse.ArgumentParser("neuroforest predict", description=purpose, allow_abbrev=False)
    add = parser.add_argument
    add("folder", metavar="DIR", help="the folder that train wrote")
    add("data", metavar="DATA", help="rows like the training data; the target may be absent")
    add("more", nargs="*", metavar="IMAGES", help="if DATA is an image file or a folder of them, any more")
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy it to the output; repeatable")
    add("--out", type=Path, metavar="FILE", help="a .csv or .parquet file (default: CSV on standard output)")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add_format_flags(parser)
    args = parser.parse_intermixed_args(argv)

    images = image_files([args.data, *args.more])
    model_files = [Path(args.folder, name) for name in (DESCRIPTION_FILE, WEIGHTS_FILE)]
    check_destination(args.out, [*(images or [Path(args.data)]), *model_files])
    predictor = Predictor.load(args.folder, args.device)
    classes = predictor.encoder.classes
    if args.probabilities and classes is None:
        raise ValueError("--probabilities needs a classifier, and this model does regression")
    if images:
        batches = predict_images(predictor, images, args.keep)
    else:
        batches = _predict_table(predictor, args) if is_table_file(args.data) else _predict_arrays(predictor, args)
    write_predictions(batches, classes, args.out, probabilities=args.probabilities)


def _predict_arrays(predictor: Predictor, args: argparse.Namespace) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    if args.keep:
        raise ValueError(f"{args.data} has no columns to --keep")
    dataset = read_arrays(args.data, labelled=False)
    if dataset.test:
        print(f"neuroforest: predicting the {len(dataset.test):,} test rows of {args.data}", file=sys.stderr)
    yield pd.DataFrame(), predictor.predict((dataset.test or dataset).inputs)


def _predict_table(predictor: Predictor, args: argparse.Namespace) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """The kept columns and the outputs, batch by batch."""
    encoder = predictor.encoder.inputs
    if isinstance(encoder, TableEncoder):
        names = [column.name for column in encoder.columns]
        numbers = [column.name for column in encoder.columns if isinstance(column, NumberColumn)]
    elif encoder.columns:
        names = numbers = encoder.columns
    else:
        raise ValueError(f"the model takes arrays of shape {encoder.source_shape}, and {args.data} is a table")

    with open_table(
        Path(args.data), later_format(from_flags(FileFormat, args, for_prediction=True), predictor.layout)
    ) as table:
        for note in table.notes:
            print(f"neuroforest: {note}", file=sys.stderr)
        columns = locate(table, predictor.layout, names)
        table.require_numbers([columns[name] for name in numbers])
        kept = list(dict.fromkeys(column_index(table, name, "--keep") for name in args.keep))
        selection: dict[Any, int] = {
            **columns,
            **{index: index for index in kept},
        }  # by index: an input may be kept too
        for frame in table.frames(selection, numbers) if table.rows else [pd.DataFrame(columns=[*selection])]:
            copies = frame[kept].set_axis([table.names[index] for index in kept], axis=1)
            yield copies, predictor.predict(frame[names])
