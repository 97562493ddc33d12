"""What `train` is asked to be good at: the loss, the classes' weights, and the rows and score that choose the epoch."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from neuroforest.cli.flags import is_amount
from neuroforest.reading.sources import ReadOptions, read_like
from neuroforest.training.data import LOSSES, Dataset
from neuroforest.training.scoring import check_scoring


def add_aim_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to be good at").add_argument
    add("--loss", choices=LOSSES, help="regress under this loss (default: squared_error)")
    add("--quantile", type=_level, metavar="X", help="predict this quantile, such as 0.9; implies --loss quantile")
    add(
        "--class-weight",
        action="append",
        type=_class_weight,
        metavar="LABEL=X",
        help="how much a class counts in training; repeatable. Or 'balanced', for the same total in each",
    )
    add("--scoring", metavar="NAME", help="the scikit-learn score that chooses the best epoch, such as roc_auc")
    add("--eval-set", metavar="DATA", help="rows to choose it on, in place of held-out training rows")


def settle_aims(args: argparse.Namespace) -> None:
    """Fill in the flags that others imply, and refuse those that disagree."""
    check_scoring(args.scoring)
    if args.quantile and args.loss not in (None, "quantile"):
        raise ValueError(f"--quantile is for --loss quantile, not {args.loss}")
    args.loss = "quantile" if args.quantile else args.loss
    for flag, task in (("loss", "regression"), ("class_weight", "classification")):
        if getattr(args, flag) and args.task not in (None, task):
            raise ValueError(f"--{flag.replace('_', '-')} is for {task}, and the task is {args.task}")
        args.task = task if getattr(args, flag) else args.task
    if "balanced" in (args.class_weight or ()) and len(args.class_weight) > 1:
        raise ValueError("--class-weight balanced sets every class's weight, so it goes with no other")


def with_aims(dataset: Dataset, args: argparse.Namespace, options: ReadOptions) -> Dataset:
    dataset = replace(dataset, loss=args.loss or dataset.loss, quantile=args.quantile or dataset.quantile)
    if not args.eval_set:
        return dataset
    rows = read_like(dataset, args.eval_set, options, "--eval-set")
    notes = (*dataset.notes, *(f"--eval-set: {note}" for note in rows.notes))
    return replace(dataset, validation=rows, notes=notes)


def class_weight_for(dataset: Dataset, given: list[Any] | None) -> str | dict[Any, float] | None:
    """As the estimators take it. The labels of an array file need not be text."""
    if not given or given == ["balanced"]:
        return "balanced" if given else None
    labels = {str(label): label for label in np.unique(dataset.targets).tolist()}
    return {labels.get(text, text): weight for text, weight in given}


def _level(text: str) -> float:
    if not is_amount(text) or not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"must be above 0 and below 1, not {text!r}")
    return float(text)


def _class_weight(text: str) -> str | tuple[str, float]:
    label, _, weight = text.rpartition("=")  # a label may hold one, as in <=50K
    if text != "balanced" and not (label and is_amount(weight)):
        raise argparse.ArgumentTypeError(f"must be 'balanced', or a label and its weight as in fraud=10, not {text!r}")
    return (label, float(weight)) if label else text
