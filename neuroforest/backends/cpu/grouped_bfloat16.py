"""grouped_linear as one torch product per group, which beats our fp32 kernels where a processor has bf16 products."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from neuroforest._torch import cpu_has_bfloat16_products
from neuroforest.backends.cpu.runtime import native
from neuroforest.backends.grouped import GroupedProducts
from neuroforest.backends.shapes import GroupedCall

FEWEST_WEIGHTS = 1 << 14  # per group; below this, the calls cost more than they save


def suits(call: GroupedCall, dtype: torch.dtype) -> bool:
    is_large = call.inputs * call.outputs >= FEWEST_WEIGHTS
    return dtype == torch.bfloat16 and is_large and cpu_has_bfloat16_products()


def _groups(offsets: Tensor, rows: Tensor) -> Iterator[tuple[int, slice]]:
    """Each group that has rows, and which they are."""
    native.check_offsets(offsets, len(offsets) - 1, len(rows))
    return ((group, slice(*ends)) for group, ends in enumerate(pairwise(offsets.tolist())) if ends[0] < ends[1])


def _multiply(rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, out: Tensor, backward: bool) -> None:
    matrices = weight if backward else weight.mT
    biases = None if bias is None else bias.to(out.dtype)
    for group, own in _groups(offsets, rows):
        if biases is None:
            torch.mm(rows[own], matrices[group], out=out[own])
        else:
            torch.addmm(biases[group], rows[own], matrices[group], out=out[own])


def _sum_products(
    grad: Tensor, rows: Tensor, offsets: Tensor, weight_grad: Tensor | None, bias_grad: Tensor | None
) -> None:
    empty_groups = (offsets.diff() == 0).nonzero()[:, 0]
    for found in (weight_grad, bias_grad):
        if found is not None:
            native.prefer_huge_pages(found, found.nbytes)
            found.index_fill_(0, empty_groups, 0)
    for group, own in _groups(offsets, rows):
        if weight_grad is not None:
            torch.mm(grad[own].T, rows[own], out=weight_grad[group])
        if bias_grad is not None:
            torch.sum(grad[own], 0, out=bias_grad[group])


products = GroupedProducts(_multiply, _sum_products, wide_gradients=False)
