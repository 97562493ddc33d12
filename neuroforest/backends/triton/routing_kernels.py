"""Triton kernels that sort, gather and sum rows. Every row number is 64-bit."""

import triton
import triton.language as tl

# One compiled kernel serves all sizes, and all indices: those are often slices, which start anywhere.
SIZES = ["rows", "count", "shift", "tiles", "slots", "links_per_sample"]
INDICES = ["groups", "before", "order", "position", "offsets", "links"]
kernel = triton.jit(do_not_specialize=SIZES + INDICES)


@triton.jit
def _read_tile(
    groups: tl.tensor, before: tl.tensor, rows: tl.tensor, shift: tl.tensor, tiles: tl.tensor, tile: tl.tensor,
    TILE: tl.constexpr,
) -> tuple:  # fmt: skip
    """The rows of one of this program's tiles, their groups, and which of them exist."""
    place = (tl.program_id(0).to(tl.int64) * tiles + tile) * TILE + tl.arange(0, TILE)
    live = place < rows
    row = place
    if shift > 0:
        row = tl.load(before + place, live, 0)
    return row, tl.load(groups + row, live, 0), live


@triton.jit
def _one_hot(group: tl.tensor, live: tl.tensor, shift: tl.tensor, DIGITS: tl.constexpr) -> tl.tensor:
    digit = (group >> shift & (DIGITS - 1)).to(tl.int32)
    return ((digit[:, None] == tl.arange(0, DIGITS)[None, :]) & live[:, None]).to(tl.int32)


@kernel
def count_digits(
    groups: tl.tensor, before: tl.tensor, table: tl.tensor, rows: tl.int64, count: tl.int64, shift: tl.tensor,
    tiles: tl.tensor, DIGITS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """table[program, digit] = how many of the program's rows have that digit."""
    counts = tl.zeros([DIGITS], tl.int64)
    for tile in range(tiles):
        _, group, live = _read_tile(groups, before, rows, shift, tiles, tile, TILE)
        tl.device_assert((group >= 0) & (group < count), "a group id is out of range")
        counts += tl.sum(_one_hot(group, live, shift, DIGITS), 0)
    tl.store(table + tl.program_id(0) * DIGITS + tl.arange(0, DIGITS), counts)


@kernel
def place_rows(
    groups: tl.tensor, before: tl.tensor, table: tl.tensor, rows: tl.int64, count: tl.int64, shift: tl.tensor,
    tiles: tl.tensor, order: tl.tensor, position: tl.tensor, offsets: tl.tensor, has_position: tl.tensor,
    has_offsets: tl.tensor, DIGITS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """A row goes after all lower digits, and after the rows with its own digit that precede it."""
    digits = tl.arange(0, DIGITS)
    totals = tl.zeros([DIGITS], tl.int64)
    earlier = tl.zeros([DIGITS], tl.int64)
    for first in range(0, tl.num_programs(0), 32):
        program = first + tl.arange(0, 32)[:, None]
        counts = tl.load(table + program * DIGITS + digits[None, :], program < tl.num_programs(0), 0)
        totals += tl.sum(counts, 0)
        earlier += tl.sum(tl.where(program < tl.program_id(0), counts, 0), 0)
    starts = tl.cumsum(totals, 0) - totals
    if has_offsets & (tl.program_id(0) == 0):
        tl.store(offsets + digits, starts, digits < count)
        tl.store(offsets + count, tl.sum(totals, 0))

    free = starts + earlier
    for tile in range(tiles):
        row, group, live = _read_tile(groups, before, rows, shift, tiles, tile, TILE)
        hot = _one_hot(group, live, shift, DIGITS)
        place = tl.sum(tl.where(hot == 1, free[None, :] + (tl.cumsum(hot, 0) - 1), 0), 1)
        tl.store(order + place, row, live)
        tl.store(position + row, place, live & has_position)
        free += tl.sum(hot, 0)


@triton.jit
def _own_tile(WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS + (WIDTH == 0)
    program = tl.program_id(0).to(tl.int64)
    return program // across * ROWS + tl.arange(0, ROWS), program % across * COLUMNS + tl.arange(0, COLUMNS)


@kernel
def gather_rows(
    source: tl.tensor, links: tl.tensor, out: tl.tensor, rows: tl.int64, slots: tl.int64, links_per_sample: tl.int64,
    LOWEST_LINK: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column = _own_tile(WIDTH, ROWS, COLUMNS)
    live = row < rows
    link = tl.load(links + row, live, LOWEST_LINK)
    tl.device_assert((link >= LOWEST_LINK) & (link < slots), "a link or row index is out of range")
    linked = live & (link >= 0) & (link < slots)
    if LOWEST_LINK < 0:
        link += row // links_per_sample * slots
    inside = column[None, :] < WIDTH
    values = tl.load(source + link[:, None] * WIDTH + column[None, :], linked[:, None] & inside, 0)
    tl.store(out + row[:, None] * WIDTH + column[None, :], values, live[:, None] & inside)


@kernel
def sum_groups(
    terms: tl.tensor, order: tl.tensor, offsets: tl.tensor, out: tl.tensor, groups: tl.int64, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    group, column = _own_tile(WIDTH, ROWS, COLUMNS)
    live = group < groups
    inside = column[None, :] < WIDTH
    begin = tl.load(offsets + group, live, 0)
    size = tl.load(offsets + group + 1, live, 0) - begin
    total = tl.zeros([ROWS, COLUMNS], tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32)
    for member in range(tl.max(size, 0)):
        row = tl.load(order + begin + member, member < size, 0)
        total += tl.load(terms + row[:, None] * WIDTH + column[None, :], (member < size)[:, None] & inside, 0)
    tl.store(out + group[:, None] * WIDTH + column[None, :], total, live[:, None] & inside)
