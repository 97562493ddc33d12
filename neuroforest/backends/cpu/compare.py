"""Whether a tensor still holds what was copied from it."""

import torch
from torch import Tensor

from neuroforest.backends.cpu import runtime


def same_bits(tensor: Tensor, copy: Tensor) -> bool:
    """For floating tensors, of which `copy` is contiguous. NaN equals itself, and 0 differs from -0."""
    if tensor.dtype != copy.dtype or tensor.shape != copy.shape:
        return False
    return runtime.native.same_bytes(tensor.resolve_neg().contiguous(), copy, copy.nbytes, torch.get_num_threads())
