"""Writing files whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any


def write_atomically(contents: dict[Path, bytes]) -> None:
    """No file is replaced until all of them are on the disk."""
    with ExitStack() as stack:
        for path, content in contents.items():
            partial = stack.enter_context(replacing(path))
            with failures_named(path):
                partial.write_bytes(content)
                sync(partial)


@contextmanager
def replacing(path: Path, tag: str = "") -> Iterator[Path]:
    """A hidden name to write to. That file takes the place of `path` if all goes well, and is removed if not.

    `tag` keeps writers apart where no lock does.
    """
    partial = path.with_name(f".{path.name}{tag}.partial")
    try:
        with failures_named(path):
            partial.unlink(missing_ok=True)
            partial.touch()
        with suppress(OSError):  # a private file stays private
            shutil.copymode(path, partial)
            partial.chmod(partial.stat().st_mode | 0o600)
        yield partial
        with failures_named(path):
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def sync(path: Path) -> None:
    """Some file systems tell only now that they are full."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


@contextmanager
def failures_named(path: Path | str) -> Iterator[None]:
    """The error of a failed write names no file, or a temporary one. Make it name `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise OSError(f"cannot write {path}: {error}") from error
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()
