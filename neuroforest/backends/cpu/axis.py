"""axis_forest in C++, in fp32 or fp64. The other side is csrc/cpu/axis_bindings.cpp."""

from collections.abc import Sequence

from torch import Tensor

from neuroforest.backends.arguments import AxisGrads, AxisInputs, AxisNeeds
from neuroforest.backends.cpu.forest_kernel import new_gradients, widen
from neuroforest.backends.cpu.runtime import launch, native
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import AxisCall, output_dtype
from neuroforest.backends.tensors import cast


def forward(inputs: AxisInputs, call: AxisCall, kept: Kept) -> Tensor:
    values = widen(inputs)
    out = values[0].new_empty((call.rows, call.outputs))
    native.axis_forest(call.sizes(), values, out, None, out, launch())
    return cast(out, output_dtype(inputs.x, call.autocast))


def backward(grad: Tensor, inputs: AxisInputs, call: AxisCall, needs: AxisNeeds, kept: Sequence[Tensor]) -> AxisGrads:
    *values, grad = widen((*inputs, grad))
    grads = AxisGrads(*new_gradients(values, needs, call.rows))
    native.axis_forest(call.sizes(), values, grad, grads[:4], grad, launch())
    return grads
