"""What a call ran on, for the debug log and `neuroforest check`."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("neuroforest")
if os.environ.get("NEUROFOREST_DEBUG") == "1":
    log.setLevel(logging.DEBUG)
    log.addHandler(logging.StreamHandler())


class Trace:
    def __init__(self) -> None:
        self.tiers: list[str] = []
        self.launches: list[str] = []

    @property
    def tier(self) -> str:
        return ", ".join(dict.fromkeys(self.tiers))

    def __str__(self) -> str:
        """Blocks of rows repeat their launches, and each is given once."""
        return "; ".join(filter(None, [self.tier, *dict.fromkeys(self.launches)]))


class _Current(threading.local):
    trace: Trace | None = None


current = _Current()


def note_tier(name: str) -> None:
    if current.trace:
        current.trace.tiers.append(name)


@contextmanager
def tracing(native: Any) -> Iterator[Trace]:
    """Collect what this thread's kernels note, in Python and in the back end's `native` module, if it has one."""
    outer, trace = current.trace, Trace()
    current.trace = trace
    _connect(native, trace)
    try:
        yield trace
    finally:
        current.trace = outer
        _connect(native, outer)
        if outer:
            outer.tiers += trace.tiers


def _connect(native: Any, trace: Trace | None) -> None:
    if native is not None:
        native.trace_to(trace and trace.tiers.append, trace and trace.launches.append)
