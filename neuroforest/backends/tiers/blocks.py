"""Running a step on blocks of rows, so that its temporaries stay bounded."""

from collections.abc import Callable, Sequence

from torch import Tensor

from neuroforest.backends.tiers.tensors import wide_dtype

# Numbers in a block's largest temporary: 32 MB in fp32, which keeps a GPU busy and mostly stays in its L2 cache.
BLOCK_ELEMENTS = 1 << 23
# Each block reads every parameter and adds to every gradient, which takes about as long as this many rows.
WORTHWHILE_ROWS = 256

Tensors = Sequence[Tensor | None]


def rows_per_block(per_row: int, parameters: int) -> int:
    """A block goes past BLOCK_ELEMENTS only for a forest whose parameters are larger still."""
    return max(1, BLOCK_ELEMENTS // per_row, min(WORTHWHILE_ROWS, parameters // per_row))


def in_blocks(step: Callable[..., Tensors], by_row: Tensors, size: int, row_results: int) -> Tensors:
    """Call step(*by_row) on `size` rows at a time. Its first `row_results` results are joined, the rest summed."""
    assert by_row[0] is not None
    rows = by_row[0].shape[0]
    if rows <= size:
        return step(*by_row)
    totals: dict[int, Tensor] = {}
    for start in range(0, rows, size):
        block = slice(start, start + size)
        results = step(*(tensor if tensor is None else tensor[block] for tensor in by_row))
        for index, result in enumerate(results):
            if result is None:
                continue
            if index < row_results:
                if start == 0:
                    totals[index] = result.new_empty(rows, *result.shape[1:])
                totals[index][block] = result
            elif start == 0:
                totals[index] = result.to(wide_dtype(result))  # sums in bf16 would drift
            else:
                totals[index] += result
        count = len(results)
        del results, result
    return [totals.get(index) for index in range(count)]
