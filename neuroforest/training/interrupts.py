"""Holding Ctrl-C and SIGTERM back until the work done so far can be saved."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

DEFAULT_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
NOTICE = b"\nneuroforest: stopping after this epoch, to save the run. Ctrl-C stops at once\n"


class Interrupts:
    """Inside this context, a signal that comes while `should_wait()` is only noted in `held`.

    A signal that the program handles or ignores by itself is left to it.
    """

    def __init__(self, should_wait: Callable[[], bool], *, announce: bool) -> None:
        self.should_wait, self.announce = should_wait, announce
        self.held = 0
        self.taken: list[int] = []

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self.taken = [number for number, handler in DEFAULT_HANDLERS.items() if signal.getsignal(number) == handler]
        for number in self.taken:
            signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number in self.taken:
            signal.signal(number, DEFAULT_HANDLERS[number])

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # Only Ctrl-C can insist: SIGTERM comes twice when both a scheduler and torchrun pass it on.
        if not self.should_wait() or (self.held and number == signal.SIGINT):
            stop(number)
        if self.announce and not self.held:
            with suppress(OSError):
                os.write(2, NOTICE)  # print fails if the signal came in the middle of another
        self.held = number


def stop(number: int) -> NoReturn:
    """End as that signal would have, but unwind the stack first."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
