"""The native module, and the instruction set and threads that its kernels run with."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch

native: Any = import_module("_neuroforest_cpu")

# Narrowest first, as in csrc/cpu/isa.h.
INSTRUCTION_SETS = ("portable", "avx2", "avx512")
SUPPORTED = INSTRUCTION_SETS[: native.best_isa() + 1]


def _number(name: str, source: str) -> int:
    if name not in SUPPORTED:
        raise ValueError(f"{source} must be one of {', '.join(SUPPORTED)} on this processor, got {name!r}")
    return SUPPORTED.index(name)


_isa = _number(os.environ.get("NEUROFOREST_CPU_ISA") or SUPPORTED[-1], "NEUROFOREST_CPU_ISA")


def instruction_set() -> str:
    return INSTRUCTION_SETS[_isa]


@contextmanager
def use_instruction_set(name: str) -> Iterator[None]:
    """Run another build of the kernels, in every thread."""
    global _isa
    previous, _isa = _isa, _number(name, "the instruction set")
    try:
        yield
    finally:
        _isa = previous


def launch() -> tuple[int, int]:
    """The last argument of a native kernel."""
    return _isa, torch.get_num_threads()
