"""Axis-aligned trees: a program takes one tile of rows through a part of the trees, as a warp does in CUDA.

Tensors with an entry for each row are transposed, [columns, rows]. A program keeps its stack and its sums in global
memory, with a barrier between a store and any load of it. Whatever is read from the tables is bounded before it is
used as an index, since a caller can overwrite them.
"""

import triton
import triton.language as tl

from neuroforest.backends.triton.gates import SIGMOID, split

# The fields of AxisSplit and AxisSpan in csrc/axis_trees.h.
FEATURE, LEFT, RIGHT, SLOT, GAP_LEFT, CATEGORIES, SPLIT_FIELDS = map(tl.constexpr, range(7))
FIRST, END, COLUMN, SPAN_FIELDS = map(tl.constexpr, range(4))

# Only the leaves' width and the dtype make Triton compile again.
kernel = triton.jit(
    do_not_specialize=[
        "splits",
        "spans",
        "categories",
        "rows",
        "features",
        "trees",
        "count",
        "words",
        "depth",
        "outputs",
    ]
)


@triton.jit
def _bounded(index: tl.tensor, last: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(index.to(tl.int64), last), 0)


@triton.jit
def _own_rows(TILE: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)


@triton.jit
def _own_stack(levels: tl.tensor) -> tl.tensor:
    return (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * levels


@triton.jit
def _span(spans: tl.tensor, tree: tl.tensor, count: tl.tensor, last_column: tl.tensor) -> tuple:
    entry = spans + SPAN_FIELDS * tree
    end = _bounded(tl.load(entry + END), count)
    return _bounded(tl.load(entry + FIRST), end), end, _bounded(tl.load(entry + COLUMN), last_column)


@triton.jit
def _goes_left(
    value: tl.tensor, limit: tl.tensor, offset: tl.tensor, gap_left: tl.tensor, categories: tl.tensor, words: tl.tensor
) -> tl.tensor:
    inside = (offset >= 0) & (value >= 0) & (value < 2**30)
    category = tl.where(inside, value, 0).to(tl.int32)
    word = offset.to(tl.int64) + 1 + category // 32
    inside &= word < words
    inside &= category // 32 < tl.load(categories + word - 1 - category // 32, inside, 0)
    is_listed = ((tl.load(categories + word, inside, 0) >> (category % 32)) & 1) == 1
    return tl.where(value != value, gap_left > 0, tl.where(offset >= 0, is_listed, value <= limit))


@triton.jit
def _sides(
    x: tl.tensor, threshold: tl.tensor, sharpness: tl.tensor, splits: tl.tensor, categories: tl.tensor,
    number: tl.tensor, row: tl.tensor, rows: tl.tensor, features: tl.tensor, words: tl.tensor,
) -> tuple:  # fmt: skip
    """The shares that go left and right; the logit's slopes in the threshold and the sharpness; and x's offsets."""
    entry = splits + SPLIT_FIELDS * number
    offsets = _bounded(tl.load(entry + FEATURE), features - 1) * rows + row
    value, infinity = tl.load(x + offsets, row < rows, 0), float("inf")
    # Triton's interpreter cannot spread a scalar comparison over a tile, so these are spread first.
    limit = tl.load(threshold + number).broadcast_to(row.shape)
    factor = tl.load(sharpness + number).broadcast_to(row.shape)
    offset = tl.load(entry + CATEGORIES).broadcast_to(row.shape)
    is_soft = (tl.abs(value) < infinity) & ~((offset >= 0) | (tl.abs(limit) == infinity) | (factor == infinity))
    goes_left = _goes_left(value, limit, offset, tl.load(entry + GAP_LEFT).broadcast_to(row.shape), categories, words)
    factor, distance = tl.where(is_soft, factor, 0), tl.where(is_soft, limit, 0) - tl.where(is_soft, value, 0)
    z = tl.where(is_soft, factor * distance, tl.where(goes_left, infinity, -infinity))
    # The gate has a floor on its left side only. A floor would not do here, as the distance can be of any size.
    major, minor, _ = split(tl.abs(z), SIGMOID)
    return tl.where(z < 0, minor, major), tl.where(z < 0, major, minor), factor, distance, offsets


@triton.jit
def _add_outputs(
    sums: tl.tensor, terms: tl.tensor, column: tl.tensor, live: tl.tensor, row: tl.tensor, rows: tl.tensor
) -> None:
    places, mask = sums + column[:, None] * rows + row[None, :], live[:, None] & (row < rows)[None, :]
    tl.store(places, tl.load(places, mask, 0) + terms, mask)
    tl.debug_barrier()


@kernel
def axis_paths(
    x: tl.tensor, threshold: tl.tensor, leaves: tl.tensor, splits: tl.tensor, spans: tl.tensor, categories: tl.tensor,
    sums: tl.tensor | None, ends: tl.tensor | None, rows: tl.int64, features: tl.int64, trees: tl.int64,
    count: tl.int64, words: tl.int64, outputs: tl.int64, WIDTH: tl.constexpr, STEP: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Hard trees: add to `sums` [parts, outputs, rows], or fill `ends` [rows, trees]."""
    row, part = _own_rows(TILE), tl.program_id(1).to(tl.int64)
    for tree in range(part, trees, tl.num_programs(1)):
        first, end, column = _span(spans, tree, count, outputs - WIDTH)
        node = tl.zeros_like(row) + tl.where(first < end, first, -1 - first - tree)
        moving = (row < rows) & (node >= 0)
        while tl.max(moving.to(tl.int32)) > 0:
            entry = splits + SPLIT_FIELDS * node
            value = tl.load(x + _bounded(tl.load(entry + FEATURE, moving, 0), features - 1) * rows + row, moving, 0)
            offset = tl.load(entry + CATEGORIES, moving & (words.broadcast_to(row.shape) > 0), -1)
            gap_left = tl.load(entry + GAP_LEFT, moving & (value != value), 0)
            goes_left = _goes_left(value, tl.load(threshold + node, moving, 0), offset, gap_left, categories, words)
            child = tl.where(moving, tl.load(entry + tl.where(goes_left, LEFT, RIGHT), moving, 0), node)
            moving &= (child > node) & (child < end)  # a child comes after its parent, so this loop ends
            node = child
        leaf = _bounded(-1 - node, count + trees - 1)
        if ends is not None:
            tl.store(ends + row * trees + tree, leaf, row < rows)
        else:
            for start in range(0, WIDTH, STEP):
                output = start + tl.arange(0, STEP)
                terms = tl.load(leaves + leaf[None, :] * WIDTH + output[:, None], (output < WIDTH)[:, None], 0)
                _add_outputs(sums, terms, part * outputs + column + output, output < WIDTH, row, rows)


@triton.jit
def _leaf_values(
    leaves: tl.tensor, child: tl.tensor, last_leaf: tl.tensor, output: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    return tl.load(leaves + _bounded(-1 - child, last_leaf) * WIDTH + output, output < WIDTH, 0)[:, None]


@kernel
def axis_output(
    x: tl.tensor, threshold: tl.tensor, sharpness: tl.tensor, leaves: tl.tensor, splits: tl.tensor, spans: tl.tensor,
    categories: tl.tensor, stacks: tl.tensor, sums: tl.tensor, rows: tl.int64, features: tl.int64, trees: tl.int64,
    count: tl.int64, words: tl.int64, depth: tl.int64, outputs: tl.int64, WIDTH: tl.constexpr, STEP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Soft trees. A left child comes next in the tables, and a right child's reach waits on the stack."""
    row, part, last_leaf = _own_rows(TILE), tl.program_id(1).to(tl.int64), count + trees - 1
    stack = stacks + _own_stack(depth + 1) * TILE + tl.arange(0, TILE)
    for tree in range(part, trees, tl.num_programs(1)):
        first, end, column = _span(spans, tree, count, outputs - WIDTH)
        for start in range(0, WIDTH, STEP):
            output = start + tl.arange(0, STEP)
            reach, total = tl.full([TILE], 1, x.dtype.element_ty), tl.zeros([STEP, TILE], x.dtype.element_ty)
            if first == end:
                total += _leaf_values(leaves, -1 - first - tree, last_leaf, output, WIDTH)
            for number in range(first, end):
                entry = splits + SPLIT_FIELDS * number
                slot, left_child, right_child = tl.load(entry + SLOT), tl.load(entry + LEFT), tl.load(entry + RIGHT)
                level = _bounded(slot >> 1, depth - 1)
                left, right, _, _, _ = _sides(
                    x, threshold, sharpness, splits, categories, number, row, rows, features, words
                )
                if slot % 2 == 1:
                    reach = tl.load(stack + level * TILE)
                if right_child < 0:
                    total += _leaf_values(leaves, right_child, last_leaf, output, WIDTH) * (reach * right)[None, :]
                else:
                    tl.store(stack + (level + 1) * TILE, reach * right)
                tl.debug_barrier()
                reach *= left
                if left_child < 0:
                    total += _leaf_values(leaves, left_child, last_leaf, output, WIDTH) * reach[None, :]
            _add_outputs(sums, total, part * outputs + column + output, output < WIDTH, row, rows)


@kernel
def axis_gradients(
    x: tl.tensor, threshold: tl.tensor, sharpness: tl.tensor, leaves: tl.tensor, splits: tl.tensor, spans: tl.tensor,
    categories: tl.tensor, grad: tl.tensor, stacks: tl.tensor, marks: tl.tensor, dx: tl.tensor | None,
    dthreshold: tl.tensor | None, dsharpness: tl.tensor | None, dleaves: tl.tensor | None, rows: tl.int64,
    features: tl.int64, trees: tl.int64, count: tl.int64, words: tl.int64, depth: tl.int64, outputs: tl.int64,
    WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """The walk of csrc/cuda/axis_backward.cu. `dx` is [parts, features, rows], and the other sums [tiles, ...].

    A level's mark is its split's number, which is inverted once the walk has gone right.
    """
    row, tile, part = _own_rows(TILE), tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    stack, marks = stacks + _own_stack(depth) * TILE + tl.arange(0, TILE), marks + _own_stack(depth)
    for tree in range(part, trees, tl.num_programs(1)):
        next_split, end, column = _span(spans, tree, count, outputs - WIDTH)
        leaf, level, child = next_split + tree, tl.zeros_like(end), tl.full([], 0, tl.int32)
        reach, walking = tl.full([TILE], 1, x.dtype.element_ty), level == 0
        while walking:
            while (child >= 0) & (next_split < end) & (level < depth):
                left, right, _, _, _ = _sides(
                    x, threshold, sharpness, splits, categories, next_split, row, rows, features, words
                )
                tl.store(stack + level * TILE, reach * right)
                tl.store(marks + level, next_split)
                child, reach = tl.load(splits + SPLIT_FIELDS * next_split + LEFT), reach * left
                next_split, level = next_split + 1, level + 1
            tl.debug_barrier()

            value = tl.zeros_like(reach)
            for output in range(WIDTH):
                factors = tl.load(grad + (column + output) * rows + row, row < rows, 0)
                value += factors * tl.load(leaves + leaf * WIDTH + output)
                if dleaves is not None:
                    tl.store(dleaves + (tile * (count + trees) + leaf) * WIDTH + output, tl.sum(factors * reach))
            worth, leaf = value * reach, leaf + 1

            mark = tl.load(marks + level - 1, level > 0, 0)
            while mark < 0:
                number, level = -1 - mark, level - 1
                left, right, factor, distance, offsets = _sides(
                    x, threshold, sharpness, splits, categories, number, row, rows, features, words
                )
                on_left = tl.load(stack + level * TILE)
                dlogit = tl.where(left * right == 0, 0, right * on_left - left * worth)
                if dx is not None:
                    places = dx + part * features * rows + offsets
                    tl.store(places, tl.load(places, row < rows, 0) - factor * dlogit, row < rows)
                    tl.debug_barrier()
                if dthreshold is not None:
                    tl.store(dthreshold + tile * count + number, tl.sum(factor * dlogit))
                if dsharpness is not None:
                    tl.store(dsharpness + tile * count + number, tl.sum(distance * dlogit))
                worth += on_left
                mark = tl.load(marks + level - 1, level > 0, 0)

            walking = level > 0
            if walking:
                reach, child = tl.load(stack + (level - 1) * TILE), tl.load(splits + SPLIT_FIELDS * mark + RIGHT)
                tl.debug_barrier()
                tl.store(stack + (level - 1) * TILE, worth)
                tl.store(marks + level - 1, -1 - mark)
            tl.debug_barrier()
