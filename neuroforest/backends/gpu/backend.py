"""Every op, from the kernels that a GPU back end supplies."""

from collections.abc import Callable
from functools import partial
from typing import Any

from neuroforest.backends.entmax import EntmaxPasses
from neuroforest.backends.gpu.axis import AxisKernels, AxisOp
from neuroforest.backends.gpu.forest import ForestOp, LogitsOp, ReachOp
from neuroforest.backends.gpu.leaf_index import leaf_index_forward
from neuroforest.backends.gpu.protocol import Kernels
from neuroforest.backends.grouped import GroupedProducts
from neuroforest.backends.interface import Backend, Passes
from neuroforest.backends.routing import RowMover


def gpu_backend(
    kernels: Kernels,
    axis_kernels: AxisKernels,
    mover: RowMover,
    products: GroupedProducts,
    entmax: EntmaxPasses,
    native: Callable[[], Any],
) -> Backend:
    forest, reach, axis = ForestOp(kernels), ReachOp(kernels), AxisOp(axis_kernels)
    from_logits, oblivious = LogitsOp(kernels, oblivious=False), LogitsOp(kernels, oblivious=True)
    return Backend(
        forest=Passes(forest.forward, forest.backward),
        forest_from_logits=Passes(from_logits.forward, from_logits.backward),
        oblivious_forest=Passes(oblivious.forward, oblivious.backward),
        leaf_reach=Passes(reach.forward, reach.backward),
        leaf_index=Passes(partial(leaf_index_forward, kernels)),
        axis_forest=Passes(axis.forward, axis.backward),
        entmax=Passes(entmax.forward, entmax.backward),
        partition=Passes(mover.partition_forward),
        permute_rows=Passes(mover.permute_forward, mover.permute_backward),
        allocate_batch=Passes(mover.allocate_forward, mover.allocate_backward),
        grouped_linear=Passes(products.forward, products.backward),
        native=native,
    )
