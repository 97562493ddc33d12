"""`leaf_index` on the CPU. The other side is csrc/cpu/forest_bindings.cpp."""

from torch import Tensor

from neuroforest.backends.arguments import SplitsInputs
from neuroforest.backends.cpu.forest_kernel import HALF_DTYPES, Splits, native_forest, widen
from neuroforest.backends.cpu.runtime import launch, native
from neuroforest.backends.interface import Kept
from neuroforest.backends.reference import forest as reference
from neuroforest.backends.shapes import ForestCall, empty_index

# Widening this many weights takes as long as one level of the reference's steps.
LEVEL_COST = 1 << 17
GATHERED_COST = 4  # of a weight that the reference gathers, widens and multiplies


def _gathering_is_cheaper(call: ForestCall) -> bool:
    """Than widening every node for the kernel, which reads no 16-bit numbers."""
    per_node = call.trees * call.features
    return call.depth * (LEVEL_COST + GATHERED_COST * call.rows * per_node) < per_node << call.depth


def leaf_index_forward(inputs: SplitsInputs, call: ForestCall, kept: Kept) -> Tensor:
    if inputs.weight.dtype in HALF_DTYPES and _gathering_is_cheaper(call):
        return reference.leaf_index(*inputs, call.autocast)
    index = empty_index(inputs.x, inputs.weight)
    native.leaf_index(native_forest(Splits.AFFINE, call, True), *widen(inputs), index, launch())
    return index
