"""torchensemble's BaseTree: one sigmoid tree, with the bias in column 0 of its weight."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.peers.base import Accelerated, Peer, tree_obstacle
from neuroforest.peers.rehearsal import rehearse_tree


def _obstacle(tree: Any) -> str | None:
    root = tree.penalty_list[0]
    if any(weight != root * 2**-level for level, weight in enumerate(tree.penalty_list)):
        return "its penalty_list does not halve from level to level"
    return tree_obstacle(tree, (nn.Linear, nn.Sigmoid))


class AcceleratedBaseTree(Accelerated):
    def forward(self: Any, X: Tensor, is_training_data: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        if _obstacle(self):  # it was changed after accelerate
            return super().forward(X, is_training_data)  # type: ignore[misc]
        rows = F.pad(X.flatten(1) if X.dim() > 1 else X[:, None], (1, 0), value=1)
        weight, leaves = self.inner_nodes[0].weight, self.leaf_nodes.weight
        if not rows.is_floating_point() or rows.itemsize < weight.itemsize:  # as its own column of ones promotes them
            rows = rows.to(weight.dtype)
        if not is_training_data:
            return ops.forest(rows, weight[None], None, leaves.T[None])
        reach = ops.leaf_reach(F.linear(rows, weight)[:, None]).squeeze(1)
        # It sums log(child's mass / parent's) with weights that halve by level, so the inner nodes cancel.
        penalty = reach.mean(0).log().sum() * -self.penalty_list[self.depth - 1]
        return F.linear(reach, leaves), penalty.float()


TORCHENSEMBLE_TREE = Peer(
    "BaseTree",
    packages=("torchensemble",),
    attributes=("inner_nodes", "leaf_nodes", "penalty_list"),
    methods=AcceleratedBaseTree,
    replaces=("forward", "_forward", "_cal_penalty", "_data_augment"),
    obstacle=_obstacle,
    rehearse=partial(rehearse_tree, penalty_option="is_training_data"),
)
