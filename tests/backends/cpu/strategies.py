"""Which strategies the CPU kernels take."""

from contextlib import contextmanager

from neuroforest.backends.cpu.runtime import native


@contextmanager
def strategies_of():
    used = set()
    native.trace_to(used.add, lambda launch: None)
    try:
        yield used
    finally:
        native.trace_to(None, None)
