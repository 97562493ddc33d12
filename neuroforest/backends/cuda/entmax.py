"""Sparsemax and 1.5-entmax in CUDA. `EntmaxPasses` says what the kernel does."""

from typing import Any

from torch import Tensor

from neuroforest.backends.cuda import runtime
from neuroforest.backends.entmax import EntmaxPasses


def _kernel(scores: Tensor, *rest: Any) -> None:
    runtime.native.entmax(scores, *rest, runtime.stream(scores))


ENTMAX = EntmaxPasses(_kernel)
