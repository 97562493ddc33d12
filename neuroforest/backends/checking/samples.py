"""Made-up inputs that select the same kernels as a real call, at a bounded size.

Which kernel runs never depends on the number of rows or trees, so those may shrink. They stay near the real ones
where that is cheap, since a kernel's loops go round more than once only in a large call.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from neuroforest.backends import operations
from neuroforest.backends.axis_trees import axis_trees
from neuroforest.backends.gates import gate_numbered
from neuroforest.backends.operations import Operation
from neuroforest.backends.shapes import (
    AllocateCall,
    AxisCall,
    EntmaxCall,
    ForestCall,
    GroupedCall,
    PartitionCall,
    PermuteCall,
    divide_up,
)

MOST_ELEMENTS = 1 << 21  # in a tensor, unless the fewest rows or trees make more
FEWEST_ROWS, MOST_ROWS = 7, 4099
FEWEST_WIDE_ROWS = 3  # the fewest whose order can differ from its inverse
FEWEST_LEAVES, MOST_LEAVES = 128, 1 << 15  # in all trees
MOST_AXIS_TREES, MOST_AXIS_SPLITS = 67, 2048
CATEGORIES = 40  # more than one word holds
MOST_GROUPS = 5
MOST_GROUPED_PRODUCTS = 1 << 30
MOST_GRADIENT_SCALE = 256
MOST_TERMS = 1024  # in a logit that must stay exact


class Draw:
    """Numbers from a private generator, on the CPU. Without `fine`, they and their logits are exact in 16 bits."""

    def __init__(self, seed: int, fine: bool) -> None:
        self.generator = torch.Generator("cpu").manual_seed(seed)
        self.fine = fine

    def normal(self, *shape: int) -> Tensor:
        values = torch.randn(shape, generator=self.generator, dtype=torch.float32, device="cpu")
        return values if self.fine else values.bfloat16().float()

    def integers(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=self.generator, device="cpu")

    def bytes(self, *shape: int) -> Tensor:
        return torch.randint(256, shape, generator=self.generator, dtype=torch.uint8, device="cpu")

    def order(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator, device="cpu")


def _rows_like(rows: int, per_row: int = 1) -> int:
    """One count for each power of four, so that a changing batch size meets few checks. None fills its last tile."""
    power = 4 ** ((min(rows, MOST_ROWS, MOST_ELEMENTS // max(1, per_row)).bit_length() - 1) // 2)
    return max(FEWEST_ROWS, int(power) + 3)


def _reduce_forest(call: ForestCall) -> ForestCall:
    leaves = 1 << call.depth
    most_leaves = min(MOST_LEAVES, MOST_ELEMENTS // (call.features + call.outputs))
    if not call.features:  # then each row has a logit for each leaf
        most_leaves = min(most_leaves, MOST_ELEMENTS // _rows_like(call.rows))
    most_trees = max(2, max(FEWEST_LEAVES, most_leaves) // leaves)
    trees = min(call.trees, most_trees if call.heads == 1 else max(2, most_trees // call.heads))
    heads = min(call.heads, max(2, divide_up(most_trees, trees)))
    outputs = heads * call.outputs * (trees if call.per_tree else 1)
    per_row = max(call.features or heads * trees * leaves, outputs, heads * trees)
    return call._replace(rows=_rows_like(call.rows, per_row), heads=heads, trees=trees)


def _reduce_mass(call: ForestCall) -> ForestCall:
    """Rows are summed, so the reference holds the reach of them all."""
    reduced = _reduce_forest(call._replace(outputs=call.outputs + 1))
    rows = _rows_like(reduced.rows, reduced.heads * reduced.trees << reduced.depth)
    return reduced._replace(rows=rows, outputs=call.outputs)


def _splits(draw: Draw, call: ForestCall, nodes: Sequence[int]) -> list[Tensor]:
    """x, weight and bias, with logits of about a half: there every gate has a slope."""
    x_shape, weight_shape = (call.rows, call.features), (*nodes, call.features)
    gate = gate_numbered(call.gate)
    if draw.fine and not (gate.hard or gate.kinked):
        scale = 0.4 / max(1, call.features) ** 0.5
        return [draw.normal(*x_shape), draw.normal(*weight_shape) * scale, draw.normal(*nodes) * 0.2]
    # Logits are whole numbers of units, and under 256 of them, so no rounding takes a row across a step or a kink.
    sparsity = divide_up(max(1, call.features), MOST_TERMS)
    x = draw.integers(-1, 2, *x_shape) * (draw.integers(0, sparsity, *x_shape) == 0)
    unit = 0.5 ** ((call.features // sparsity + 4).bit_length() // 2 + 1)
    return [x, draw.integers(-1, 2, *weight_shape) * unit, draw.integers(-2, 3, *nodes) * unit]


def _mixing(draw: Draw, call: ForestCall, trees: Sequence[int]) -> list[Tensor]:
    return [draw.normal(*trees, 1 << call.depth, call.outputs), draw.normal(call.rows, *trees)]


def _forest(draw: Draw, call: ForestCall) -> list[Tensor]:
    trees = [call.heads, call.trees] if call.heads > 1 else [call.trees]
    return [*_splits(draw, call, [*trees, (1 << call.depth) - 1]), *_mixing(draw, call, trees)]


def _leaf_index(draw: Draw, call: ForestCall) -> list[Tensor]:
    return _splits(draw, call, [call.trees, (1 << call.depth) - 1])


def _reach(draw: Draw, call: ForestCall) -> list[Tensor]:
    return [draw.normal(call.rows, call.trees, (1 << call.depth) - 1) / 2]


def _from_logits(draw: Draw, call: ForestCall) -> list[Tensor]:
    return [*_reach(draw, call), *_mixing(draw, call, [call.trees])]


def _oblivious(draw: Draw, call: ForestCall) -> list[Tensor]:
    return [draw.normal(call.rows, call.trees, call.depth) / 2, *_mixing(draw, call, [call.trees])]


def gradient_scale(call: Any) -> float:
    """A power of two that keeps gradients within fp16's range, as a loss scaler would.

    A mean over trees shrinks them, and a sum over outputs grows them.
    """
    if not isinstance(call, ForestCall):
        return 1
    trees = 1 if call.per_tree else min(call.trees, MOST_GRADIENT_SCALE)
    return 2.0 ** (trees.bit_length() - 1 - call.outputs.bit_length() // 2)


def _reduce_axis(call: AxisCall) -> AxisCall:
    most_splits = min(MOST_AXIS_SPLITS, max(FEWEST_LEAVES, MOST_ELEMENTS // FEWEST_LEAVES // call.width))
    trees = min(call.trees, MOST_AXIS_TREES)
    rows = _rows_like(call.rows, max(call.features, call.outputs))
    return call._replace(rows=rows, trees=trees, splits=min(call.splits, most_splits), words=min(call.words, 1))


def random_trees(draw: Draw, trees: int, splits: int, depth: int) -> tuple[Tensor, Tensor]:
    """The children and roots of up to that many splits. Half of them deepen the newest path."""
    links: list[int | None] = [None] * trees  # the roots, and then each split's children
    leaves = [(place, 0) for place in range(trees)]  # and their levels
    for pick in draw.integers(0, 1 << 30, splits if depth else 0).tolist():
        if not leaves:
            break
        place, level = leaves.pop(-1 if pick % 2 else pick // 2 % len(leaves))
        links[place] = (len(links) - trees) // 2
        if level + 1 < depth:
            leaves += [(len(links) + side, level + 1) for side in ((0, 1) if pick % 3 else (1, 0))]
        links += [None, None]
    numbers = itertools.count()
    nodes = torch.tensor([~next(numbers) if link is None else link for link in links], device="cpu")
    return nodes[trees:].view(-1, 2), nodes[:trees]


def _axis(draw: Draw, call: AxisCall) -> list[Tensor]:
    """With gaps, ties and hard splits. Differences of x and a threshold are exact in 16 bits."""
    children, roots = random_trees(draw, call.trees, call.splits, call.depth if call.features else 0)
    count = len(children)
    categorical = range(3, count if call.words else 0, 7)
    trees = axis_trees(
        draw.integers(0, max(1, call.features), count),
        children,
        roots,
        gap_left=draw.integers(0, 2, count),
        categories={split: draw.integers(0, CATEGORIES, CATEGORIES // 2) for split in categorical},
        columns=draw.integers(0, call.outputs - call.width + 1, call.trees),
    )
    x = draw.integers(-16, 17, call.rows, call.features) / 8
    x[::5] *= 16
    x[draw.integers(0, 16, *x.shape) == 0] = torch.nan
    sharpness = draw.integers(2, 9, count) / 4
    sharpness[5::11] = torch.inf
    leaves = draw.normal(count + call.trees, call.width)
    return [x, draw.integers(-8, 9, count) / 8, sharpness, leaves, trees.splits, trees.spans, trees.categories]


def _reduce_entmax(call: EntmaxCall) -> EntmaxCall:
    length, columns = min(call.length, MOST_ROWS), _rows_like(call.columns, MOST_ROWS) if call.columns > 1 else 1
    return call._replace(rows=_rows_like(call.rows, length * columns), length=length, columns=columns)


def _entmax(draw: Draw, call: EntmaxCall) -> list[Tensor]:
    """Scores near the edge of the support are moved well out of it, since the gradient can jump there."""
    scores = draw.normal(call.rows, call.length, call.columns) / 2
    return [scores - 4 * (operations.ENTMAX.reference(scores, call.power, None) < 1e-4)]


def _reduce_partition(call: PartitionCall) -> PartitionCall:
    return call._replace(rows=_rows_like(call.rows))


def _partition(draw: Draw, call: PartitionCall) -> list[Tensor]:
    return [draw.integers(0, call.groups, call.rows)]


def _reduce_permute(call: PermuteCall) -> PermuteCall:
    is_wide = FEWEST_ROWS * call.row_bytes > MOST_ELEMENTS  # a row can be a whole image or volume
    return call._replace(rows=FEWEST_WIDE_ROWS if is_wide else _rows_like(call.rows, call.row_bytes))


def _permute(draw: Draw, call: PermuteCall) -> list[Tensor]:
    """The kernels see only bytes, whatever the dtype."""
    order = draw.order(call.rows)
    return [draw.bytes(call.rows, call.row_bytes), order, order.argsort()]


def _reduce_allocate(call: AllocateCall) -> AllocateCall:
    most = max(2, min(MOST_ROWS, MOST_ELEMENTS // max(1, call.features)))
    slots, links = min(call.slots, most), min(call.links, most)
    # Backward sorts by slot, in more passes as there are more slots in all rows.
    all_slots = _rows_like(call.rows * call.slots, call.features * divide_up(links, max(1, slots)))
    return AllocateCall(max(min(call.rows, 2), divide_up(all_slots, max(1, slots))), slots, links, call.features)


def _allocate(draw: Draw, call: AllocateCall) -> list[Tensor]:
    return [draw.normal(call.rows, call.slots, call.features), draw.integers(-1, call.slots, call.rows, call.links)]


def _reduce_grouped(call: GroupedCall) -> GroupedCall:
    weights = max(1, call.inputs * call.outputs)
    rows = _rows_like(min(call.rows, MOST_GROUPED_PRODUCTS // weights), max(call.inputs, call.outputs))
    return call._replace(rows=rows, groups=max(1, min(call.groups, MOST_GROUPS, MOST_ELEMENTS // weights)))


def _grouped(draw: Draw, call: GroupedCall) -> list[Tensor]:
    """The last group has most of the rows, and so is cut into pieces."""
    starts = draw.integers(0, min(call.rows // 2, 2 + call.rows // 128), call.groups).sort().values
    starts[0] = 0
    return [
        draw.normal(call.rows, call.inputs),
        draw.normal(call.groups, call.outputs, call.inputs),
        draw.normal(call.groups, call.outputs),
        torch.cat([starts, starts.new_tensor([call.rows])]),
    ]


def _grouped_matmul(draw: Draw, call: GroupedCall) -> list[Tensor]:
    _, weight, _, offsets = _grouped(draw, call)
    return [draw.normal(call.rows, call.outputs), weight, offsets]


class Sampler(NamedTuple):
    reduce: Callable[[Any], Any]  # a real call to the one that stands for it
    draw: Callable[[Draw, Any], list[Tensor]]  # every input of that call, the optional ones too


SAMPLERS: dict[Operation, Sampler] = {
    operations.FOREST: Sampler(_reduce_forest, _forest),
    operations.FOREST_AND_MASS: Sampler(_reduce_mass, _forest),
    operations.FOREST_FROM_LOGITS: Sampler(_reduce_forest, _from_logits),
    operations.OBLIVIOUS_FOREST: Sampler(_reduce_forest, _oblivious),
    operations.LEAF_REACH: Sampler(_reduce_forest, _reach),
    operations.LEAF_INDEX: Sampler(_reduce_forest, _leaf_index),
    operations.AXIS_FOREST: Sampler(_reduce_axis, _axis),
    operations.ENTMAX: Sampler(_reduce_entmax, _entmax),
    operations.PARTITION: Sampler(_reduce_partition, _partition),
    operations.PERMUTE_ROWS: Sampler(_reduce_permute, _permute),
    operations.ALLOCATE_BATCH: Sampler(_reduce_allocate, _allocate),
    operations.GROUPED_LINEAR: Sampler(_reduce_grouped, _grouped),
    operations.GROUPED_MATMUL: Sampler(_reduce_grouped, _grouped_matmul),
}
