"""Every op on the CPU kernels."""

from neuroforest.backends.cpu import axis, forest, grouped, runtime
from neuroforest.backends.cpu.entmax import ENTMAX
from neuroforest.backends.cpu.leaf_index import leaf_index_forward
from neuroforest.backends.cpu.routing import MOVER
from neuroforest.backends.interface import Backend, Passes

BACKEND = Backend(
    forest=Passes(forest.forest_forward, forest.forest_backward),
    forest_from_logits=Passes(forest.FROM_LOGITS.forward, forest.FROM_LOGITS.backward),
    oblivious_forest=Passes(forest.OBLIVIOUS.forward, forest.OBLIVIOUS.backward),
    leaf_reach=Passes(forest.leaf_reach_forward, forest.leaf_reach_backward),
    leaf_index=Passes(leaf_index_forward),
    axis_forest=Passes(axis.forward, axis.backward),
    entmax=Passes(ENTMAX.forward, ENTMAX.backward),
    partition=Passes(MOVER.partition_forward),
    permute_rows=Passes(MOVER.permute_forward, MOVER.permute_backward),
    allocate_batch=Passes(MOVER.allocate_forward, MOVER.allocate_backward),
    grouped_linear=Passes(grouped.grouped_linear_forward, grouped.grouped_linear_backward),
    native=lambda: runtime.native,
)
