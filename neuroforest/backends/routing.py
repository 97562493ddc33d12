"""The steps that back ends share in moving rows. Any size but the number of groups can be zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from neuroforest.backends.arguments import AllocateArgs, PartitionArgs, PermuteArgs
from neuroforest.backends.shapes import AllocateCall, PartitionCall, PermuteCall

NO_LINK = -1
BOUND_DTYPES = frozenset({torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64})


def empty_partition(groups: Tensor, count: int) -> Tensor:
    return groups.new_empty(2 * groups.shape[0] + count + 1)


def split_partition(packed: Tensor, count: int) -> Sequence[Tensor]:
    """Order, position and offsets."""
    rows = (packed.shape[0] - count - 1) // 2
    return packed.split_with_sizes([rows, rows, count + 1])


def empty_allocation(x: Tensor, links: Tensor) -> Tensor:
    return x.new_empty((*links.shape, x.shape[2]))


def as_bytes(tensor: Tensor) -> Tensor:
    """A contiguous tensor's memory, so that one kernel can move rows of every dtype."""
    return tensor.as_strided((tensor.numel(),), (1,)).resolve_conj().view(torch.uint8)


def for_bindings(tensor: Tensor) -> Tensor:
    """The tensor in a dtype that the native modules accept."""
    return tensor if tensor.dtype in BOUND_DTYPES else as_bytes(tensor)


def partition_by_digits(sort_digit: Callable[..., None], bits: int, groups: Tensor, count: int) -> Tensor:
    """A radix sort: one stable counting sort for each `bits` of the group id, the lowest first.

    `sort_digit(groups, count, shift, before, order, position, offsets)` takes the rows in the order `before`, or
    else the batch's. It fills `order`, and `position` and `offsets` unless they are None.
    """
    packed = empty_partition(groups, count)
    order, position, offsets = split_partition(packed, count)
    if count <= 1 << bits:
        sort_digit(groups, count, 0, None, order, position, offsets)
        return packed
    *shifts, last_shift = range(0, (count - 1).bit_length(), bits)
    before = None
    for shift in shifts:
        after = torch.empty_like(groups)
        sort_digit(groups, count, shift, before, after, None, None)
        before = after
    sort_digit(groups, count, last_shift, before, order, position, None)
    torch.searchsorted(groups.index_select(0, order), torch.arange(count + 1, device=groups.device), out=offsets)
    return packed


@dataclass(frozen=True)
class RowMover:
    """The three ops, made from a back end's three kernels.

    partition(groups, count) gives the packed partition.
    gather(source, links, out, row_bytes, slots, links_per_sample, lowest_link) copies row links[i] of link i's
        sample, which has `slots` rows, to out[i]. NO_LINK gives zeros.
    sum_groups(rows, order, offsets, out, width) sets out[g] to the sum of rows[order[offsets[g]:offsets[g + 1]]].
    """

    partition: Callable[[Tensor, int], Tensor]
    gather: Callable[[Tensor, Tensor, Tensor, int, int, int, int], None]
    sum_groups: Callable[[Tensor, Tensor, Tensor, Tensor, int], None]

    def sort(self, groups: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The order and offsets of groups of any shape, taken flat."""
        order, _, offsets = split_partition(self.partition(groups.flatten(), count), count)
        return order, offsets

    def partition_forward(self, inputs: PartitionArgs[Tensor], call: PartitionCall, kept: object) -> Tensor:
        return self.partition(inputs.groups, call.groups)

    def _permute(self, rows: Tensor, order: Tensor, call: PermuteCall) -> Tensor:
        out = rows.new_empty(rows.shape)
        if call.rows:
            self.gather(rows, order, out, call.row_bytes, call.rows, call.rows, 0)
        return out

    def permute_forward(self, inputs: PermuteArgs[Tensor], call: PermuteCall, kept: object) -> Tensor:
        return self._permute(inputs.rows, inputs.order, call)

    def permute_backward(
        self, grad: Tensor, inputs: PermuteArgs[Tensor], call: PermuteCall, needs: object, kept: object
    ) -> PermuteArgs[Tensor | None]:
        return PermuteArgs(rows=self._permute(grad, inputs.inverse, call), order=None, inverse=None)

    def allocate_forward(self, inputs: AllocateArgs[Tensor], call: AllocateCall, kept: object) -> Tensor:
        x, links = inputs
        out = empty_allocation(x, links)
        if links.numel():
            self.gather(x, links, out, call.features * x.itemsize, call.slots, call.links, NO_LINK)
        return out

    def allocate_backward(
        self, grad: Tensor, inputs: AllocateArgs[Tensor], call: AllocateCall, needs: object, kept: object
    ) -> AllocateArgs[Tensor | None]:
        """Sorting the links by the row that they name lets its gradient be summed in one order, without atomics."""
        x, links = inputs
        x_grad = x.new_empty(x.shape)
        if x.numel():
            rows = call.rows * call.slots
            first_rows = torch.arange(0, rows, call.slots, device=x.device)[:, None]
            named = torch.where(links == NO_LINK, rows, first_rows + links)
            order, offsets = self.sort(named, rows + 1)
            self.sum_groups(grad, order, offsets[:-1], x_grad, call.features)
        return AllocateArgs(x=x_grad, links=None)
