"""The ops that have kernels: for each, its arguments, sizes, definition and place in a back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neuroforest.backends import arguments, grouped_matmul, shapes
from neuroforest.backends.interface import Backend, Passes
from neuroforest.backends.mass import with_mass
from neuroforest.backends.reference import axis, entmax, forest, grouped, routing


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """`describe` and `reference` take the tensors and then the options. The last `indices` tensors are integers."""

    name: str
    arguments: Any  # a record from arguments.py
    describe: Callable[..., Any]
    reference: Callable[..., Tensor]
    passes: Callable[[Backend], Passes[Any, Any]]
    indices: int = 0
    index_dtype: torch.dtype = torch.int64
    by_row: Sequence[bool] = ()  # where rows are independent


FOREST = Operation(
    name="forest",
    arguments=arguments.ForestArgs,
    describe=shapes.forest_call,
    reference=forest.forest,
    passes=lambda backend: backend.forest,
    by_row=arguments.FOREST_BY_ROW,
)
FOREST_AND_MASS = Operation(
    name="forest_and_mass",
    arguments=arguments.ForestArgs,
    describe=shapes.forest_call,
    reference=forest.forest_and_mass,
    passes=lambda backend: with_mass(backend.forest),
)
FOREST_FROM_LOGITS = Operation(
    name="forest_from_logits",
    arguments=arguments.LogitsArgs,
    describe=shapes.logits_call,
    reference=forest.forest_from_logits,
    passes=lambda backend: backend.forest_from_logits,
    by_row=arguments.LOGITS_BY_ROW,
)
OBLIVIOUS_FOREST = Operation(
    name="oblivious_forest",
    arguments=arguments.LogitsArgs,
    describe=shapes.logits_call,
    reference=forest.oblivious_forest,
    passes=lambda backend: backend.oblivious_forest,
    by_row=arguments.LOGITS_BY_ROW,
)
LEAF_REACH = Operation(
    name="leaf_reach",
    arguments=arguments.ReachArgs,
    describe=shapes.reach_call,
    reference=forest.leaf_reach,
    passes=lambda backend: backend.leaf_reach,
    by_row=arguments.REACH_BY_ROW,
)
LEAF_INDEX = Operation(
    name="leaf_index",
    arguments=arguments.SplitsArgs,
    describe=shapes.splits_call,
    reference=forest.leaf_index,
    passes=lambda backend: backend.leaf_index,
    by_row=arguments.SPLITS_BY_ROW,
)
AXIS_FOREST = Operation(
    name="axis_forest",
    arguments=arguments.AxisArgs,
    describe=shapes.axis_call,
    reference=axis.axis_forest,
    passes=lambda backend: backend.axis_forest,
    indices=3,
    index_dtype=torch.int32,
    by_row=arguments.AXIS_BY_ROW,
)
ENTMAX = Operation(
    name="entmax",
    arguments=arguments.EntmaxArgs,
    describe=shapes.entmax_call,
    reference=entmax.entmax,
    passes=lambda backend: backend.entmax,
    by_row=arguments.EntmaxArgs(scores=True),
)
PARTITION = Operation(
    name="partition",
    arguments=arguments.PartitionArgs,
    describe=shapes.partition_call,
    reference=routing.partition,
    passes=lambda backend: backend.partition,
    indices=1,
)
PERMUTE_ROWS = Operation(
    name="permute_rows",
    arguments=arguments.PermuteArgs,
    describe=shapes.permute_call,
    reference=routing.permute_rows,
    passes=lambda backend: backend.permute_rows,
    indices=2,
)
ALLOCATE_BATCH = Operation(
    name="allocate_batch",
    arguments=arguments.AllocateArgs,
    describe=shapes.allocate_call,
    reference=routing.allocate_batch,
    passes=lambda backend: backend.allocate_batch,
    indices=1,
)
GROUPED_LINEAR = Operation(
    name="grouped_linear",
    arguments=arguments.GroupedArgs,
    describe=shapes.grouped_call,
    reference=grouped.grouped_linear,
    passes=lambda backend: backend.grouped_linear,
    indices=1,
)
GROUPED_MATMUL = Operation(
    name="grouped_matmul",
    arguments=grouped_matmul.MatmulArgs,
    describe=grouped_matmul.describe,
    reference=grouped_matmul.reference,
    passes=grouped_matmul.passes,
    indices=1,
)
