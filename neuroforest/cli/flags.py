"""Flags that come from dataclasses: a model's options, and a file's format."""

import argparse
import math
from dataclasses import fields
from typing import Any, TypeVar, get_type_hints

from neuroforest.training.options import Options

T = TypeVar("T")


def add_option_flags(parser: argparse.ArgumentParser, title: str, options: type[Options]) -> None:
    group = parser.add_argument_group(title, "Those with no default are chosen from the data.")
    types = get_type_hints(options)
    for spec in fields(options):
        kind = types[spec.name]
        settings: dict[str, Any]
        if kind is bool:
            settings = {"action": argparse.BooleanOptionalAction}
        elif kind == tuple[int, ...]:
            settings = {"type": int, "nargs": "*", "metavar": "N"}
        elif spec.metadata["choices"]:
            settings = {"choices": spec.metadata["choices"]}
        else:
            settings = {"type": kind, "metavar": {int: "N", float: "X"}.get(kind)}
        help = spec.metadata["help"] + ("" if spec.default is None else f" (default: {spec.default})")
        group.add_argument("--" + spec.name.replace("_", "-"), help=help.replace("%", "%%"), **settings)


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_format_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("file format", "Worked out from the file where it can be.").add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="what divides the columns; 'tab' for a tab")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="the text encoding, if not UTF-8, UTF-16 or cp1252")
    add("--skip-rows", type=whole_number, metavar="N", help="lines above the table")
    add("--missing", action="append", metavar="TEXT", help="another way that the file marks a gap; repeatable")
    add("--date-format", metavar="FORMAT", help="how dates are written, such as %%d/%%m/%%Y")
    add("--first-year", type=whole_number, metavar="YEAR", help="the earliest year that two digits may stand for")
    add("--sheet", metavar="NAME", help="which sheet of a workbook (default: the first with a table)")
    add("--multiline", action="store_true", help="a quoted cell may span lines that look like rows")


def from_flags(kind: type[T], args: argparse.Namespace, **values: Any) -> T:
    """The dataclass `kind`, with the flags that were given."""
    given = {spec.name: getattr(args, spec.name, None) for spec in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in (given | values).items() if value is not None})


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"must be a whole number from 0 to 2^63 - 1, not {text!r}")
    return int(text)


def is_amount(text: str) -> bool:
    """A finite number of at least 0."""
    try:
        return 0 <= float(text) < math.inf
    except ValueError:
        return False


def _delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", r"\t") else text
    if len(delimiter) != 1:
        raise argparse.ArgumentTypeError(f"must be one character or 'tab', not {text!r}")
    return delimiter
