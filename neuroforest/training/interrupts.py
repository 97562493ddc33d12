"""Holding Ctrl-C and SIGTERM back until the work done so far can be saved, and temporary files removed."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
        self.taken: dict[int, Any] = {}  # the handlers to put back

    def __enter__(self) -> "Interrupts":
        self.taken = _handlers_to_take()
        for number in self.taken:
            signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self.taken.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # Only Ctrl-C can insist: SIGTERM comes twice when both a scheduler and torchrun pass it on.
        if not self.should_wait() or (self.held and number == signal.SIGINT):
            stop(number)
        if self.announce and not self.held:
            with suppress(OSError):
                os.write(2, NOTICE)  # print fails if the signal came in the middle of another
        self.held = number


class _Unwinder:
    """A handler that stops once: a second SIGTERM must not cut the cleaning short."""

    def __init__(self) -> None:
        self.called = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self.called:
            self.called = True
            stop(number)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM ends a process on the spot. Inside this context it unwinds the stack, which removes temporary files."""
    before = _handlers_to_take().get(signal.SIGTERM)
    if before is None:
        yield
        return
    unwinder = _Unwinder()
    signal.signal(signal.SIGTERM, unwinder)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        if unwinder.called:  # a library may turn a handler's exception into an error of its own
            stop(signal.SIGTERM)


def _handlers_to_take() -> dict[int, Any]:
    """The present handlers of the signals that the program has left to us. Only the main thread may set any."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    handlers = {number: signal.getsignal(number) for number in DEFAULT_HANDLERS}
    return {n: each for n, each in handlers.items() if each == DEFAULT_HANDLERS[n] or isinstance(each, _Unwinder)}


def stop(number: int) -> NoReturn:
    """End as that signal would have, but unwind the stack first."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
