"""Every op, dtype, gate and tier of a back end, each compared with the reference and timed beside it."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from neuroforest.backends import operations
from neuroforest.backends.checking.trial import Outcome, Trial, Variant, Wanted, compare, unobserved
from neuroforest.backends.gates import GATES, HARD_GATES
from neuroforest.backends.invocation import Invocation
from neuroforest.backends.operations import Operation
from neuroforest.backends.shapes import (
    AllocateCall,
    AxisCall,
    EntmaxCall,
    ForestCall,
    GroupedCall,
    PartitionCall,
    PermuteCall,
)

DTYPES = (torch.bfloat16, torch.float32, torch.float16, torch.float64)
TIMED_RUNS = 3


class Scale(NamedTuple):
    rows: int
    leaves: int  # in all trees


USUAL, TINY = Scale(rows=1027, leaves=1024), Scale(rows=7, leaves=64)


class Shape(NamedTuple):
    operation: Operation
    features: int
    depth: int
    outputs: int
    weighted: bool = False
    per_tree: bool = False


# Between them these reach every tier of every back end, with and without tree weights.
SHAPES = (
    Shape(operations.FOREST, features=30, depth=6, outputs=10),
    Shape(operations.FOREST, features=20, depth=8, outputs=2, weighted=True),
    Shape(operations.FOREST, features=300, depth=4, outputs=2),
    Shape(operations.FOREST, features=300, depth=6, outputs=40),
    Shape(operations.FOREST_FROM_LOGITS, features=0, depth=7, outputs=3, weighted=True),
    Shape(operations.FOREST_FROM_LOGITS, features=0, depth=5, outputs=40),
    Shape(operations.OBLIVIOUS_FOREST, features=0, depth=6, outputs=3, per_tree=True),
    Shape(operations.OBLIVIOUS_FOREST, features=0, depth=4, outputs=40, weighted=True),
    Shape(operations.LEAF_REACH, features=0, depth=6, outputs=1),
)
# The fused kernels are compiled for each range of widths. One gate is enough for these.
OTHER_WIDTHS = tuple(Shape(operations.FOREST, features, depth=5, outputs=3) for features in (61, 128, 256))
# This op only calls `forest`, in fp32 or fp64.
WITH_MASS = Shape(operations.FOREST_AND_MASS, features=28, depth=6, outputs=9)
# Hard trees follow paths only if they are deep.
ONE_PATH = Shape(operations.FOREST, features=24, depth=12, outputs=2)


class Item(NamedTuple):
    variant: Variant
    trains: bool = True

    @property
    def needs(self) -> tuple[bool, ...]:
        return tuple(dtype not in (None, self.variant.operation.index_dtype) for dtype in self.variant.dtypes)

    @property
    def wanted(self) -> list[Wanted]:
        return ["forward", self.needs] if self.trains else ["inference"]


class Finding(NamedTuple):
    outcome: Outcome
    tier: str
    seconds: float
    eager_seconds: float


def _forest_items(shape: Shape, dtype: torch.dtype, gate: int, scale: Scale) -> Iterator[Item]:
    operation, features, depth, outputs, weighted, per_tree = shape
    call = ForestCall(scale.rows, features, 1, max(1, scale.leaves >> depth), depth, outputs, gate, per_tree, None)
    names = operation.arguments._fields
    dtypes = tuple(None if name == "tree_weights" and not weighted else dtype for name in names)
    mixes = operation is not operations.LEAF_REACH
    variant = Variant(operation, call, (gate, per_tree, None) if mixes else (gate, None), dtypes)
    yield Item(variant)
    if mixes and gate in HARD_GATES:
        yield Item(variant, trains=False)


def _leaf_index_item(dtype: torch.dtype, scale: Scale) -> Item:
    call = ForestCall(scale.rows, 24, 1, max(1, scale.leaves >> 8), 8, 1, HARD_GATES[0], False, None)
    return Item(Variant(operations.LEAF_INDEX, call, (None,), (dtype, dtype, dtype)), trains=False)


def _axis_items(dtype: torch.dtype, scale: Scale) -> Iterator[Item]:
    trees = max(2, scale.leaves // 32)
    for width, last_column in ((1, 2), (7, 0)):
        call = AxisCall(scale.rows, 20, trees, scale.leaves - trees, 1, 12, width, last_column + width, None)
        for sharpness in (dtype, None):
            dtypes = (dtype, dtype, sharpness, dtype, *[torch.int32] * 3)
            yield Item(Variant(operations.AXIS_FOREST, call, (call.depth, last_column, None), dtypes))


def _entmax_items(dtype: torch.dtype, count: int) -> Iterator[Item]:
    for power in (1, 2):
        for rows, columns in ((count, 1), (1, count)):  # adjacent entries, and distributions side by side
            yield Item(Variant(operations.ENTMAX, EntmaxCall(rows, 108, columns, power, None), (power, None), (dtype,)))


def _routing_items(dtype: torch.dtype, rows: int) -> Iterator[Item]:
    index = torch.int64
    linear = GroupedCall(rows, groups=5, inputs=200, outputs=130, autocast=None)
    yield Item(Variant(operations.GROUPED_LINEAR, linear, (None,), (dtype, dtype, dtype, index)))
    yield Item(Variant(operations.GROUPED_MATMUL, linear, (None,), (dtype, dtype, index)))
    yield Item(
        Variant(operations.ALLOCATE_BATCH, AllocateCall(rows, slots=6, links=9, features=20), (), (dtype, index))
    )


def _sorting_items(rows: int) -> Iterator[Item]:
    index = torch.int64
    for groups in (16, 5000):  # one pass of the sort, and several
        yield Item(Variant(operations.PARTITION, PartitionCall(rows, groups), (groups,), (index,)), trains=False)
    for row_bytes in (512, 24, 12, 6, 3):  # each width of load
        yield Item(Variant(operations.PERMUTE_ROWS, PermuteCall(rows, row_bytes), (), (torch.uint8, index, index)))


def items(scale: Scale, dtypes: tuple[torch.dtype, ...] = DTYPES, gates: int = len(GATES)) -> Iterator[Item]:
    """The most used come first: every tier with the first gate, then the other gates."""
    for gate in range(gates):
        for dtype in dtypes:
            for shape in SHAPES if gate else SHAPES + OTHER_WIDTHS:
                yield from _forest_items(shape, dtype, gate, scale)
            if gate in HARD_GATES:
                yield from _forest_items(ONE_PATH, dtype, gate, scale)
            if not gate:
                yield _leaf_index_item(dtype, scale)
                yield from _axis_items(dtype, scale)
                if dtype.itemsize > 2:
                    yield from _forest_items(WITH_MASS, dtype, gate, scale)
                yield from _entmax_items(dtype, scale.rows)
                yield from _routing_items(dtype, scale.rows)
        if not gate:
            yield from _sorting_items(scale.rows)


def _step(item: Item, trial: Trial, backend: str) -> tuple[Invocation, Callable[[], Any]]:
    invocation, tensors, (_, grad) = (
        Invocation(trial.operation, backend, trial.tensors, trial.options),
        trial.tensors,
        trial.gradients(),
    )
    if not item.trains or (backend == "reference" and not grad.is_floating_point()):
        return invocation, lambda: invocation.forward(tensors, None)

    def step() -> None:
        kept: list[torch.Tensor] = []
        if backend != "reference":  # whose backward begins with its forward
            invocation.forward(tensors, kept)
        invocation.backward(grad, tensors, item.needs, kept)

    return invocation, step


def _seconds(work: Callable[[], Any], device: torch.device) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    return min(once() for _ in range(TIMED_RUNS))


def warm_up(item: Item, backend: str, device: torch.device) -> None:
    """Compile the item's kernels, if the back end does that on first use."""
    _, step = _step(item, Trial(item.variant, device), backend)
    step()


def examine(item: Item, backend: str, device: torch.device) -> Finding:
    outcome = max((compare(item.variant, backend, device, wanted) for wanted in item.wanted), key=lambda o: o.error)
    with unobserved():
        trial = Trial(item.variant, device)
        (invocation, ours), (_, eager) = _step(item, trial, backend), _step(item, trial, "reference")
        with invocation.tracing() as trace:
            ours()
        return Finding(outcome, trace.tier, _seconds(ours, device), _seconds(eager, device))
