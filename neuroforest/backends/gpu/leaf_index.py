"""`leaf_index` on the kernel that follows one path per row and tree."""

import torch
from torch import Tensor

from neuroforest.backends.arguments import SplitsInputs
from neuroforest.backends.gpu.protocol import Kernels
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import ForestCall, empty_index
from neuroforest.backends.tensors import cast, wide_dtype
from neuroforest.backends.trace import note_tier


def leaf_index_forward(kernels: Kernels, inputs: SplitsInputs, call: ForestCall, kept: Kept) -> Tensor:
    x, weight, bias = inputs
    ends = empty_index(x, weight)
    if not call.rows:
        return ends
    note_tier("one path")
    mixed = any(tensor is not None and tensor.dtype != x.dtype for tensor in inputs)
    dtype = torch.float32 if mixed else x.dtype
    shares = torch.empty_like(ends, dtype=wide_dtype(x))
    kernels.follow_splits(cast(x, dtype), cast(weight, dtype), cast(bias, dtype), ends, shares, call.as_means())
    return ends.bitwise_and_((1 << call.depth) - 1)  # the kernel counts through all the trees' leaves
