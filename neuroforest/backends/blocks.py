"""Running a step on blocks of rows, so that its temporaries stay bounded."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from neuroforest.backends.interface import Tensors
from neuroforest.backends.tensors import ALIGNMENT, aligned, widened

# Numbers in a block's largest temporary: 32 MB in fp32, which keeps a GPU busy and mostly stays in its L2 cache.
BLOCK_ELEMENTS = 1 << 23
# Each block reads every parameter and adds to every gradient, which takes about as long as this many rows.
WORTHWHILE_ROWS = 256


def rows_per_block(per_row: int, parameters: int) -> int:
    """A block goes past BLOCK_ELEMENTS only for a forest whose parameters are larger still."""
    rows = max(1, BLOCK_ELEMENTS // per_row, min(WORTHWHILE_ROWS, parameters // per_row))
    return rows // ALIGNMENT * ALIGNMENT or rows  # so that each block starts aligned, and needs no copy


def _blocks(by_row: Sequence[Any], size: int) -> Iterator[tuple[slice, Tensors]]:
    for start in range(0, by_row[0].shape[0], size):
        block = slice(start, start + size)
        yield block, [tensor if tensor is None else aligned(tensor[block]) for tensor in by_row]


def _place(whole: Tensor | None, part: Tensor, block: slice, rows: int) -> Tensor:
    whole = part.new_empty(rows, *part.shape[1:]) if whole is None else whole
    whole[block] = part
    return whole


def forward_in_blocks(step: Callable[..., Tensor], by_row: Sequence[Any], size: int, *others: Any) -> Tensor:
    """step(*by_row, *others), computed `size` rows at a time."""
    rows = by_row[0].shape[0]
    if rows <= size:
        return step(*by_row, *others)
    out = None
    for block, inputs in _blocks(by_row, size):
        out = _place(out, step(*inputs, *others), block, rows)
    assert out is not None
    return out


def backward_in_blocks(
    step: Callable[..., Tensors], by_row: Sequence[Any], size: int, joined: Sequence[bool], *others: Any
) -> Tensors:
    """The same for gradients. Those marked in `joined` have an entry for each row, and the rest are summed."""
    rows = by_row[0].shape[0]
    if rows <= size:
        return step(*by_row, *others)
    totals: list[Tensor | None] = [None] * len(joined)

    def gather(block: slice, grads: Tensors) -> None:
        for index, (total, grad) in enumerate(zip(totals, grads)):
            if grad is None:
                continue
            if joined[index]:
                totals[index] = _place(total, grad, block, rows)
            else:
                totals[index] = widened(grad) if total is None else total.add_(grad)  # bf16 would drift

    for block, inputs in _blocks(by_row, size):
        gather(block, step(*inputs, *others))
    return totals
