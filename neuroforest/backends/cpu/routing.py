"""Moving rows in C++. `RowMover` says what each kernel does."""

import torch
from torch import Tensor

from neuroforest.backends.cpu.runtime import native
from neuroforest.backends.routing import RowMover, empty_partition, for_bindings
from neuroforest.backends.tensors import wide_dtype


def _partition(groups: Tensor, count: int) -> Tensor:
    packed = empty_partition(groups, count)
    native.partition(groups, groups.shape[0], count, packed)
    return packed


def _gather(source: Tensor, links: Tensor, out: Tensor, *sizes: int) -> None:
    native.gather_rows(for_bindings(source), links, for_bindings(out), links.numel(), *sizes, torch.get_num_threads())


def _sum_groups(rows: Tensor, order: Tensor, offsets: Tensor, out: Tensor, width: int) -> None:
    wide = wide_dtype(out)
    sums = out if out.dtype == wide else torch.empty_like(out, dtype=wide)
    native.sum_groups(rows.to(wide), order, offsets, sums, offsets.shape[0] - 1, width, torch.get_num_threads())
    if sums is not out:
        out.copy_(sums)


MOVER = RowMover(_partition, _gather, _sum_groups)
