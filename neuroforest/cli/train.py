"""`neuroforest train`."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from neuroforest.cli.aims import add_aim_flags, class_weight_for, settle_aims, with_aims
from neuroforest.cli.flags import (
    add_device_flag,
    add_format_flags,
    add_option_flags,
    from_flags,
    is_amount,
    whole_number,
)
from neuroforest.cli.folders import CHECKPOINT_FILE, Origin, claimed_folder
from neuroforest.cli.run import train
from neuroforest.reading.image_formats.class_folders import LONGEST_SIDE
from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.training.options import checked_values
from neuroforest.training.processes import launched_processes
from neuroforest.training.recipes import RECIPES


def run(argv: list[str]) -> None:
    args = _parse(argv)
    recipe = RECIPES[args.model]
    options = from_flags(recipe.options_type, args)
    checked_values(options)
    settle_aims(args)
    if args.kind == "signal" and "signal" not in recipe.kinds:
        raise ValueError(f"the {args.model} model takes no signals; leave out --kind, or choose --model grcan")
    if args.image_size == 0:
        raise ValueError("--image-size must be at least 1")
    read_options = from_flags(
        ReadOptions,
        args,
        regression=args.task and args.task == "regression",
        signal=args.kind and args.kind == "signal",
        # A model that flattens images has a weight for each pixel at each split.
        image_size=args.image_size or (LONGEST_SIDE if "image" in recipe.kinds else LONGEST_SIDE // 2),
    )
    name = f"{Path(args.data).absolute().name.split('.')[0]}-{args.model}"
    origin = Origin(args.data, args.target and ", ".join(args.target))
    folder = claimed_folder(args.out, name, origin, resume=args.resume, overwrite=args.overwrite)

    with launched_processes(args.device) as processes, folder if processes.leads else nullcontext(Path()) as out:
        dataset = with_aims(read_dataset(args.data, read_options, args.test), args, read_options)
        if args.overwrite and processes.leads:
            (out / CHECKPOINT_FILE).unlink(missing_ok=True)
        try:
            train(
                dataset,
                options,
                seed=args.seed,
                scoring=args.scoring,
                class_weight=class_weight_for(dataset, args.class_weight),
                test_size=args.test_size,
                out=out,
                origin=origin,
                processes=processes,
                verbose=True,
            )
        except KeyboardInterrupt:
            raise KeyboardInterrupt("interrupted; the same command with --resume goes on") from None


def _parse(argv: list[str]) -> argparse.Namespace:
    model_parser = argparse.ArgumentParser(prog="neuroforest train", add_help=False, allow_abbrev=False)
    model_parser.add_argument(
        "--model", choices=list(RECIPES), default="forest", help="(default: forest) with --help, lists its options"
    )
    model = model_parser.parse_known_args(argv)[0].model

    purpose = "Train a model, score it on held-out rows, and save it with its metrics and pictures."
    parser = argparse.ArgumentParser(model_parser.prog, description=purpose, parents=[model_parser], allow_abbrev=False)
    parser.usage = "%(prog)s DATA [--model NAME] [--target COLUMN] [--test DATA] [--out DIR] [options]"
    add = parser.add_argument
    add("data", metavar="DATA", help="a table file, a folder of images, an .npz, or digits")
    add("--test", metavar="DATA", help="rows to score the model on")
    add("--test-size", type=_size, default=0.2, metavar="X", help="else hold out this share or count (default: 0.2)")
    add("--image-size", type=whole_number, metavar="N", help="shrink image files to this side (64; forest: 32)")
    add("--seed", type=whole_number, default=0, metavar="N", help="(default: 0)")
    add_device_flag(parser)
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: a new one in runs/)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with the unfinished run in that folder")
    add("--overwrite", action="store_true", help="replace the run in that folder")

    add = parser.add_argument_group("columns", "A COLUMN is a name, or an index from 0.").add_argument
    add("--target", action="append", metavar="COLUMN", help="what to predict (default: the last); repeatable")
    add("--task", choices=("classification", "regression"), help="(default: from the target's values)")
    add("--group", metavar="COLUMN", help="keep rows that share this value on one side of every split")
    add("--weight", metavar="COLUMN", help="how much each row counts in training")
    add("--drop", action="append", metavar="COLUMN", help="leave it out; repeatable")
    add("--categorical", action="append", metavar="COLUMN", help="take its values as categories; repeatable")
    add("--numeric", action="append", metavar="COLUMN", help="take its values as numbers; repeatable")
    add("--kind", choices=("table", "signal"), help="whether the columns are successive samples of a signal")
    add_aim_flags(parser)
    add_format_flags(parser)
    add_option_flags(parser, f"{model} options", RECIPES[model].options_type)
    return parser.parse_args(argv)


def _size(text: str) -> float:
    if not is_amount(text) or (float(text) > 1 and float(text) % 1):
        raise argparse.ArgumentTypeError(f"must be a share below 1 or a number of rows, not {text!r}")
    return float(text)
