"""Products with weights laid out [in, out], for the layers. They are not public."""

import torch
from torch import Tensor

from neuroforest.backends.cpu import shortcuts
from neuroforest.backends.operations import GROUPED_MATMUL
from neuroforest.backends.tensors import autocast_device
from neuroforest.ops.checks import check_floats, check_shape
from neuroforest.ops.dispatch import Op

# Where `matmul` takes our kernel, which cuts a single group into few tasks.
FEWEST_ROWS, FEWEST_PRODUCTS, MOST_THREADS = 16, 1 << 24, 2

_matmul = Op(
    GROUPED_MATMUL,
    "neuroforest::grouped_matmul",
    "Tensor rows, Tensor weight, Tensor offsets, ScalarType? autocast",
    fake=lambda rows, weight, offsets, autocast: rows.new_empty((rows.shape[0], weight.shape[2]), dtype=autocast),
)


def grouped_matmul(rows: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    """`grouped_linear` with weight.mT and no bias, less the copy: rows [B, in], weight [G, in, out] -> [B, out]."""
    check_shape("x", rows, (rows.shape[0], weight.shape[1]), "[rows, the layer's input features]")
    check_shape("offsets", offsets, (weight.shape[0] + 1,), "[groups + 1]")
    return _matmul((rows, weight, offsets), check_floats(("x", "weight"), (rows, weight)))


def matmul(rows: Tensor, weight: Tensor) -> Tensor:
    """rows [B, in] @ weight [in, out]. On AMD's processors our kernel has twice the speed of torch's."""
    if not shortcuts.is_eager() or not rows.is_cpu or autocast_device(rows) or rows.itemsize < 4:
        return rows @ weight
    count = rows.shape[0]
    if count < FEWEST_ROWS or count * weight.numel() < FEWEST_PRODUCTS or torch.get_num_threads() > MOST_THREADS:
        return rows @ weight
    return grouped_matmul(rows, weight[None], torch.tensor([0, count], device="cpu"))
