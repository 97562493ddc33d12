"""Triton kernels of grouped_linear. A program takes one tile of one piece; every address is 64-bit.

Tensor cores truncate as they accumulate, so they add up at most CHAIN terms, and ordinary additions do the rest.
"""

import triton
import triton.language as tl

# One compiled kernel serves all their values. The offsets are a slice of the partition, and so start anywhere.
kernel = triton.jit(do_not_specialize=["offsets", "count", "groups", "pieces"])


@triton.jit
def _find_piece(offsets: tl.tensor, slot: tl.tensor, span: tl.tensor, rows: tl.tensor, groups: tl.tensor) -> tuple:
    """The slot's group, first row and end row. The piece is empty where a window has none."""
    window_start = tl.maximum(slot - groups + 1, 0) * span
    group = tl.where(slot < groups, slot, 0)
    above = tl.where(slot < groups, slot + 1, groups)
    while above - group > 1:  # for a later piece: the last group that begins before its window
        middle = (group + above) // 2
        is_before = tl.load(offsets + middle) < window_start
        group = tl.where(is_before, middle, group)
        above = tl.where(is_before, above, middle)
    begin = tl.maximum(tl.load(offsets + group), 0)
    end = tl.minimum(tl.load(offsets + group + 1), rows)
    begin += tl.cdiv(tl.maximum(window_start - begin, 0), span) * span
    return group, begin, tl.minimum(end, begin + span)


@kernel
def multiply(
    rows: tl.tensor, weight: tl.tensor, bias: tl.tensor | None, offsets: tl.tensor, out: tl.tensor, count: tl.int64,
    groups: tl.tensor, DEPTH: tl.constexpr, COLUMNS: tl.constexpr, BACKWARD: tl.constexpr, M: tl.constexpr,
    N: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr, CHAIN: tl.constexpr,
) -> None:  # fmt: skip
    """out [count, COLUMNS] = rows [count, DEPTH] times each group's weight, plus its bias."""
    real: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    across: tl.constexpr = (COLUMNS + N - 1) // N
    program = tl.program_id(0).to(tl.int64)
    group, begin, end = _find_piece(offsets, program // across, M, count, groups)
    if begin < end:
        row = (begin + tl.arange(0, M))[:, None]
        column = (program % across * N + tl.arange(0, N))[None, :]
        weight += group * DEPTH * COLUMNS
        total = tl.zeros([M, N], real)
        for start in range(0, DEPTH, CHAIN):
            chain = tl.zeros([M, N], real)
            for first in range(start, tl.minimum(start + CHAIN, DEPTH), K):
                k = (first + tl.arange(0, K)).to(tl.int64)
                a = tl.load(rows + row * DEPTH + k[None, :], (row < end) & (k[None, :] < DEPTH), 0)
                place = k[:, None] * COLUMNS + column if BACKWARD else column * DEPTH + k[:, None]
                b = tl.load(weight + place, (k[:, None] < DEPTH) & (column < COLUMNS), 0)
                chain = tl.dot(a, b, chain, input_precision=PRECISION, out_dtype=real)
            total += chain
        if bias is not None:
            total += tl.load(bias + group * COLUMNS + column, column < COLUMNS, 0).to(real)
        tl.store(out + row * COLUMNS + column, total, (row < end) & (column < COLUMNS))


@kernel
def sum_products(
    grad: tl.tensor, rows: tl.tensor, offsets: tl.tensor, sums: tl.tensor, owners: tl.tensor,
    weight_grad: tl.tensor | None, bias_grad: tl.tensor | None, count: tl.int64, groups: tl.tensor, span: tl.int64,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    PRECISION: tl.constexpr, CHAIN: tl.constexpr,
) -> None:  # fmt: skip
    """A piece's grad.T @ rows, and in one more column of tiles its sum of grad. Later pieces write to `sums`."""
    real: tl.constexpr = sums.dtype.element_ty
    has_bias: tl.constexpr = bias_grad is not None
    weight_tiles: tl.constexpr = (INPUTS + N - 1) // N
    across: tl.constexpr = weight_tiles + has_bias
    tiles: tl.constexpr = (OUTPUTS + M - 1) // M * across
    program = tl.program_id(0).to(tl.int64)
    slot, tile = program // tiles, program % tiles
    group, begin, end = _find_piece(offsets, slot, span, count, groups)
    is_first = slot < groups
    tl.store(owners + slot - groups, tl.where(begin < end, group, -1), (slot >= groups) & (tile == 0))
    own_sums = sums + (slot - groups) * OUTPUTS * (INPUTS + has_bias)
    output = tile // across * M + tl.arange(0, M)
    is_output = output < OUTPUTS
    has_work = is_first | (begin < end)

    if weight_grad is not None:  # noqa: SIM102 - the first test is decided at compile time
        if has_work & (tile % across < weight_tiles):
            column = (tile % across * N + tl.arange(0, N))[None, :]
            matrix = weight_grad + group * OUTPUTS * INPUTS if is_first else own_sums
            # Memory carries the sum from chain to chain: registers for it would halve the programs that fit.
            for start in range(begin, tl.maximum(end, begin + 1), CHAIN):
                total = tl.zeros([M, N], real)
                for first in range(start, tl.minimum(start + CHAIN, end), K):
                    row = first + tl.arange(0, K).to(tl.int64)
                    a = tl.load(
                        grad + row[None, :] * OUTPUTS + output[:, None], (row < end)[None, :] & is_output[:, None], 0
                    )
                    b = tl.load(rows + row[:, None] * INPUTS + column, (row < end)[:, None] & (column < INPUTS), 0)
                    total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=real)
                place, exists = output[:, None] * INPUTS + column, is_output[:, None] & (column < INPUTS)
                if start > begin:
                    total += tl.load(matrix + place, exists, 0)
                    tl.debug_barrier()  # an element's reader need not be its writer
                tl.store(matrix + place, total, exists)
                tl.debug_barrier()

    if bias_grad is not None:  # noqa: SIM102
        if has_work & (tile % across == weight_tiles):
            terms = tl.zeros([K, M], real)
            for first in range(begin, end, K):
                term = (first + tl.arange(0, K).to(tl.int64))[:, None]
                terms += tl.load(grad + term * OUTPUTS + output[None, :], (term < end) & is_output[None, :], 0)
            vector = bias_grad + group * OUTPUTS if is_first else own_sums + OUTPUTS * INPUTS
            tl.store(vector + output, tl.sum(terms, 0), is_output)


@kernel
def add_later_sums(
    sums: tl.tensor, owners: tl.tensor, weight_grad: tl.tensor | None, bias_grad: tl.tensor | None, pieces: tl.tensor,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Add each group's later pieces to its first. They lie in neighbouring windows, and are added in order."""
    weights: tl.constexpr = OUTPUTS * INPUTS
    size: tl.constexpr = weights + (bias_grad is not None) * OUTPUTS
    element = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE], sums.dtype.element_ty)
    for piece in range(pieces):
        group = tl.load(owners + piece)
        if group >= 0:
            total += tl.load(sums + element, element < size, 0)
            if group != tl.load(owners + piece + 1, piece + 1 < pieces, -1):
                if weight_grad is not None:
                    _add(weight_grad + group * weights + element, total, element < weights)
                if bias_grad is not None:
                    output = element - weights
                    _add(bias_grad + group * OUTPUTS + output, total, (output >= 0) & (output < OUTPUTS))
                total = tl.zeros([TILE], sums.dtype.element_ty)
        sums += size


@triton.jit
def _add(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, tl.load(pointers, mask, 0) + values, mask)
