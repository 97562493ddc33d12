"""Sparsemax and 1.5-entmax in C++, which takes fp32 and fp64. `EntmaxPasses` says what the kernel does."""

from typing import Any

import torch
from torch import Tensor

from neuroforest.backends.cpu.runtime import launch, native
from neuroforest.backends.entmax import EntmaxPasses
from neuroforest.backends.tensors import cast, wide_dtype


def _kernel(scores: Tensor, grad: Tensor | None, out: Tensor, *rest: Any) -> None:
    wide = wide_dtype(scores)
    result = out if out.dtype == wide else torch.empty_like(out, dtype=wide)
    native.entmax(cast(scores, wide), cast(grad, wide), result, *rest, result, launch())
    if result is not out:
        out.copy_(result)


ENTMAX = EntmaxPasses(_kernel)
