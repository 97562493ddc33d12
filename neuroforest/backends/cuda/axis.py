"""Axis-aligned trees on the kernels in csrc/cuda."""

import sys

import torch
from torch import Tensor

from neuroforest.backends.arguments import AxisInputs
from neuroforest.backends.cuda import runtime
from neuroforest.backends.cuda.paths import sorted_by_leaf
from neuroforest.backends.interface import Tensors
from neuroforest.backends.shapes import AxisCall


class CudaAxisKernels:
    SUMMED_ROWS = sys.maxsize

    def forward(self, forest: AxisInputs, out: Tensor, call: AxisCall) -> None:
        runtime.native.axis_forward(forest, out, call.sizes(), out, runtime.stream(out))

    def backward(self, grad: Tensor, forest: AxisInputs, grads: Tensors, call: AxisCall) -> None:
        runtime.native.axis_backward(grad, forest, grads, call.sizes(), grad, runtime.stream(grad))

    def find_ends(self, forest: AxisInputs, ends: Tensor, call: AxisCall) -> None:
        runtime.native.axis_ends(forest, ends, call.sizes(), forest.x, runtime.stream(ends))

    def sum_by_leaf(self, ends: Tensor, terms: Tensor, leaves: Tensor) -> Tensor:
        (count, width), sums = leaves.shape, torch.empty_like(leaves)
        paths = sorted_by_leaf(ends, count)
        runtime.native.sum_by_node(paths, (None, terms, 1, width), 0, sums, None, sums, runtime.stream(sums))
        return sums
