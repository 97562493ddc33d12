"""Moving rows in CUDA. `RowMover` says what each kernel does."""

from torch import Tensor

from neuroforest.backends.cuda import runtime
from neuroforest.backends.routing import RowMover, for_bindings, partition_by_digits


def _sort_digit(groups: Tensor, count: int, shift: int, *orders: Tensor | None) -> None:
    runtime.native.sort_digit(groups, groups.shape[0], count, shift, *orders, groups, runtime.stream(groups))


def _partition(groups: Tensor, count: int) -> Tensor:
    return partition_by_digits(_sort_digit, runtime.native.digit_bits, groups, count)


def _gather(source: Tensor, links: Tensor, out: Tensor, *sizes: int) -> None:
    source, out = for_bindings(source), for_bindings(out)
    runtime.native.gather_rows(source, links, out, links.numel(), *sizes, runtime.stream(out))


def _sum_groups(rows: Tensor, order: Tensor, offsets: Tensor, out: Tensor, width: int) -> None:
    runtime.native.sum_groups(rows, order, offsets, out, offsets.shape[0] - 1, width, runtime.stream(out))


MOVER = RowMover(_partition, _gather, _sum_groups)
