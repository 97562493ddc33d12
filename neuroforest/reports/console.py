"""Writing to the terminal. It needs nothing of the `train` extra."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path


def tell(message: str) -> None:
    """On standard error, which leaves the predictions to themselves."""
    print(f"neuroforest: {message}", file=sys.stderr)


def discard_further_output() -> None:
    """Once standard output has failed. Or Python would try it again as it exits, and print an error of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_lines(lines: list[tuple[str, str]]) -> None:
    width = max(10, *(len(topic) for topic, _ in lines))
    try:
        for topic, text in lines:
            print(f"{topic:<{width}}", text.replace("\n", "\n" + " " * (width + 1)), flush=True)
    except BrokenPipeError:  # nobody is reading, but the model is still wanted
        discard_further_output()


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def printable_path(name: str | Path) -> str:
    """A file's name, with any bytes that are not UTF-8 spelt out."""
    return os.fsencode(name).decode(errors="backslashreplace")
