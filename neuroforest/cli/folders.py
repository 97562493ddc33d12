"""Choosing a run's folder, so that no run is overwritten unasked."""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from neuroforest.cli.run import CHECKPOINT_FILE, METRICS_FILE
from neuroforest.training.predictor import DESCRIPTION_FILE, WEIGHTS_FILE

RUN_FILES = (CHECKPOINT_FILE, DESCRIPTION_FILE, WEIGHTS_FILE, METRICS_FILE)


@contextmanager
def claimed_folder(out: Path | None, name: str, *, resume: bool, overwrite: bool) -> Iterator[Path]:
    """`out`, or else runs/NAME, runs/NAME-2 or the like, locked against other runs.

    With no `out` it is a new folder or, to resume or overwrite, the latest.
    """
    if out is None:
        out = _default_folder(name, latest=resume or overwrite)
    if out.exists() and not out.is_dir():
        raise ValueError(f"--out {out} is a file, not a folder")
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with _locked(out) as locked:
        if not locked:
            raise ValueError(f"another run is writing to {out}; pass another --out")
        unfinished = (out / CHECKPOINT_FILE).exists()
        if _holds_run(out) and not (overwrite or (resume and unfinished)):
            state, choice = ("an unfinished", "--resume to go on, ") if unfinished else ("a finished", "")
            raise ValueError(f"{out} holds {state} run. Pass {choice}--overwrite to replace it, or another --out")
        try:
            yield out
        finally:
            if is_new and not any(out.iterdir()):
                out.rmdir()


def _default_folder(name: str, *, latest: bool) -> Path:
    previous = None
    for number in itertools.count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        if not folder.exists():
            break
        previous = folder
    return previous if latest and previous else folder


def _holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in RUN_FILES)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """False if another process holds the lock. A process that is killed lets go of it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        held_elsewhere = False
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                held_elsewhere = True
        yield not held_elsewhere
    finally:
        os.close(handle)
