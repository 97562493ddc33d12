"""Choosing a run's folder, so that no run is overwritten unasked."""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neuroforest.reports.console import printable_path
from neuroforest.training.predictor import DESCRIPTION_FILE, WEIGHTS_FILE

CHECKPOINT_FILE = "checkpoint.safetensors"
METRICS_FILE = "metrics.json"
ORIGIN_FILE = "checkpoint.json"  # an unfinished run's origin; a finished one's is in its metrics
RUN_FILES = (CHECKPOINT_FILE, DESCRIPTION_FILE, WEIGHTS_FILE, METRICS_FILE)


@dataclass(frozen=True)
class Origin:
    """DATA and --target as they were given. Files of one name share a default folder's name, but not the folder."""

    data: str
    target: str | None

    def recorded_in(self, folder: Path) -> dict[str, Any]:
        """With the path from `folder`, which stays true when a project moves, and tells nobody where it lay."""
        path = os.path.relpath(os.path.realpath(self.data), folder.resolve())
        return {"data": printable_path(path), "target": self.target}


@contextmanager
def claimed_folder(out: Path | None, name: str, origin: Origin, *, resume: bool, overwrite: bool) -> Iterator[Path]:
    """`out`, or else runs/NAME, runs/NAME-2 or the like, locked against other runs.

    With no `out` it is a new folder or, to resume or overwrite, the latest of `origin`.
    """
    if out is None:
        out = (_earlier_folder(name, origin, resume=resume) if resume or overwrite else None) or _new_folder(name)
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
            if not (out / CHECKPOINT_FILE).exists():
                (out / ORIGIN_FILE).unlink(missing_ok=True)
            if is_new and not any(out.iterdir()):
                out.rmdir()


def read_record(path: Path) -> dict[str, Any]:
    """A run's JSON file; empty if it is missing or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(record := json.loads(path.read_bytes()), dict):
            return record
    return {}


def _numbered_folders(name: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(name) + r"(?:-(\d+))?")
    matches = ((pattern.fullmatch(folder.name), folder) for folder in Path("runs").glob("*"))
    return dict(sorted((int(match[1] or 1), folder) for match, folder in matches if match))


def _new_folder(name: str) -> Path:
    number = max(_numbered_folders(name), default=0) + 1
    return Path("runs", name if number == 1 else f"{name}-{number}")


def _earlier_folder(name: str, origin: Origin, *, resume: bool) -> Path | None:
    """The latest run on this data, and on this target if there is one. To resume, unfinished runs come first."""

    def fit(folder: Path) -> tuple[bool, ...]:
        own = origin.recorded_in(folder)
        records = [
            read_record(folder / file).get("origin") for file in (METRICS_FILE, ORIGIN_FILE) if (folder / file).exists()
        ]
        same_data = bool(records) and all(isinstance(r, dict) and r.get("data") == own["data"] for r in records)
        resumable = resume and (folder / CHECKPOINT_FILE).exists()
        # A checkpoint refuses other data by itself, so one of unknown origin is safe to try.
        return same_data or (resumable and not any(records)), resumable, same_data and records[-1] == own

    fits = {folder: fit(folder) for folder in reversed(_numbered_folders(name).values())}
    return max((folder for folder in fits if fits[folder][0]), key=fits.__getitem__, default=None)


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
