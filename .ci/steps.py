"""Runs commands side by side against a clock. A step that fails or hangs keeps its log, and the others go on."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

SUMMARY = "summary.txt"
PASSED, FAILED, TIMED_OUT, NO_TIME = "passed", "FAILED", "TIMED OUT", "NOT RUN"
WAITING, RUNNING = "waiting", "running"
POLL_SECONDS = 0.05
# Between an interrupt, on which pytest still sums up, and the kill.
GRACE_SECONDS = 5.0
LAST_LINE_WIDTH = 110


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[object]
    log: str  # steps that share a log run in order
    until: float  # seconds from the start of the run: what one step leaves unused goes to the next
    after: tuple[str, ...] = ()  # steps that must have ended, well or not
    alone: bool = False  # runs after every earlier step, and before every later one
    expects: str = ""  # a pattern that its output must hold, where status 0 alone proves too little
    environment: Mapping[str, str] = field(default_factory=dict)

    def waits_for(self, earlier: "Step") -> bool:
        return self.alone or earlier.alone or earlier.log == self.log or earlier.name in self.after


def _own_process_group() -> None:
    os.setpgrp()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell makes its background jobs ignore it


class Attempt:
    """A step and what has become of it."""

    def __init__(self, step: Step, folder: Path) -> None:
        self.step, self.log = step, folder / step.log
        self.state, self.last_line = WAITING, ""
        self.started = self.ended = 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._interrupted = False
        self._first_byte = 0

    @property
    def is_over(self) -> bool:
        return self.state not in (WAITING, RUNNING)

    def start(self, now: float, directory: Path) -> None:
        self.started = self.ended = now
        if now >= self.step.until:
            self.state = NO_TIME
            return
        words = [str(word) for word in self.step.command]
        with self.log.open("a") as log:
            print(f"\n=== {self.step.name}: {shlex.join(words)}", file=log, flush=True)
            self._first_byte = log.tell()
            try:
                self._process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=directory,
                    env={**os.environ, "PYTHONUNBUFFERED": "1", **self.step.environment},
                    preexec_fn=_own_process_group,
                )
                self.state = RUNNING
            except OSError as error:
                print(error, file=log, flush=True)
                self.end(now, FAILED)

    def watch(self, now: float, grace: float) -> None:
        status = self._process.poll()
        if status is not None and not self._interrupted:
            self.end(now, PASSED if status == 0 and re.search(self.step.expects, self._output()) else FAILED)
        elif status is not None or now >= self.step.until + grace:
            self.end(now, TIMED_OUT)
        elif now >= self.step.until and not self._interrupted:
            self._interrupted = True
            self._signal(signal.SIGINT)

    def end(self, now: float, state: str) -> None:
        """Kills whatever the step left running, with no wait: a process that is stuck in the driver may never end."""
        self._signal(signal.SIGKILL)
        self.state, self.ended = state, now
        self.last_line = self._output().strip().rpartition("\n")[2].strip("= ")[:LAST_LINE_WIDTH]

    def _output(self) -> str:
        return self.log.read_bytes()[self._first_byte :].decode(errors="replace")

    def _signal(self, number: int) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def __str__(self) -> str:
        span = f"{self.started:3.0f} to {self.ended:3.0f} s" if self.is_over else ""
        return f"{self.step.name:<24} {self.state:<9} {span:<12}  {self.step.log}: {self.last_line}".rstrip(": ")


def run(steps: Sequence[Step], folder: Path, directory: Path, grace: float = GRACE_SECONDS) -> bool:
    """Whether all passed. The steps run in `directory`; `folder` gets their logs and an up-to-date summary."""
    attempts, start = [Attempt(step, folder) for step in steps], time.monotonic()
    for attempt in attempts:
        attempt.log.unlink(missing_ok=True)

    def write_summary() -> None:
        draft = folder / f"{SUMMARY}.new"
        draft.write_text("".join(f"{attempt}\n" for attempt in attempts))
        draft.replace(folder / SUMMARY)

    try:
        while not all(attempt.is_over for attempt in attempts):
            for index, attempt in enumerate(attempts):
                state, now = attempt.state, time.monotonic() - start
                awaited = [earlier for earlier in attempts[:index] if attempt.step.waits_for(earlier.step)]
                if state == RUNNING:
                    attempt.watch(now, grace)
                elif state == WAITING and all(earlier.is_over for earlier in awaited):
                    attempt.start(now, directory)
                if attempt.state != state:
                    write_summary()
                    print(f"{now:3.0f} s  {attempt.step.name}: {attempt.state}", flush=True)
            time.sleep(POLL_SECONDS)
    finally:
        for attempt in attempts:
            if attempt.state == RUNNING:
                attempt.end(time.monotonic() - start, FAILED)
        write_summary()
    return all(attempt.state == PASSED for attempt in attempts)
