"""Runs the shipped CUDA kernels and their launch code on CPU tensors."""

import ctypes
import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from neuroforest.backends import choice
from neuroforest.backends.checking import first_use
from neuroforest.backends.cuda import forest, runtime
from tests.native_build import build_module


class Card(NamedTuple):
    architecture: int = 90
    multiprocessors: int = 2
    shared_bytes: int = 227 << 10
    reverse: bool = False  # run threads and blocks last to first
    edge_blocks: int = 0  # run only this many blocks at each end of a grid


HOPPER = Card()
AMPERE = Card(80, 5, 163 << 10, reverse=True)
SMALL = Card(80, 1, 99 << 10)
TURING = Card(75, 3, 64 << 10, reverse=True)


@cache
def _module():
    return build_module(Path(__file__).parent, "_emulated_cuda")


@cache
def _verdicts(card):
    """Each card is a device of its own to the check at first use."""
    return {"_trusted": {}, "_outcomes": {}}


_cards = [HOPPER]


def _switch_card():
    ctypes.CDLL(_module().__file__).configure(*_cards[-1])
    choice.resolve.cache_clear()
    forest.fits.cache_clear()


@contextmanager
def emulated_cuda(card=HOPPER):
    """Lets the cuda back end take CPU tensors."""
    device = card.architecture  # the kernels remember what each device can do
    _cards.append(card)
    _switch_card()
    try:
        with (
            patch.multiple(runtime, native=_module(), DEVICE_TYPE="cpu", stream=lambda tensor: (device, 0)),
            patch.multiple(first_use, **_verdicts(card)),
            patch.dict(os.environ, {first_use.SWITCH: "0"} if card.edge_blocks else {}),  # most blocks do not run
        ):
            yield
    finally:
        _cards.pop()
        _switch_card()
