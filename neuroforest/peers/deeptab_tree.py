"""DeepTab's NeuralDecisionTree: one hard tree, with the bias in column 0 of its weight."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.backends import cpu
from neuroforest.ops.checks import check_floats
from neuroforest.peers.base import Accelerated, Peer, tree_obstacle
from neuroforest.peers.deeptab_penalty import sampled_penalty
from neuroforest.peers.rehearsal import rehearse_tree

_NO_KERNELS = cpu.why_unavailable(torch.device("cpu"))


def _obstacle(tree: Any) -> str | None:
    return f"it needs the CPU back end, and {_NO_KERNELS}" if _NO_KERNELS else tree_obstacle(tree, (nn.Linear,))


def _leaf_values(rows: Tensor, weight: Tensor, leaves: Tensor, temperature: float) -> Tensor:
    if temperature > 0:
        return ops.forest(rows / temperature, weight[None], None, leaves[None], gate="hard")
    return leaves.index_select(0, ops.leaf_index(rows, weight[None]).squeeze(1))


class AcceleratedNeuralDecisionTree(Accelerated):
    def forward(self: Any, X: Tensor, return_penalty: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        if _obstacle(self) or X.dim() != 2:  # it was changed after accelerate, or the peer has an error to raise
            return super().forward(X, return_penalty)  # type: ignore[misc]
        rows, weight, leaves = F.pad(X, (1, 0), value=1), self.inner_nodes[0].weight, self.leaf_nodes.weight.T
        if not return_penalty:
            return _leaf_values(rows, weight, leaves, self.temperature)
        autocast = check_floats(("X", "inner_nodes"), (rows, weight))
        options = self.temperature, self.node_sampling, self.penalty_list
        penalty, slopes = sampled_penalty(rows, weight, *options)
        # As one more output, the slopes give the penalty its gradient in the same pass. fp16 could not hold them.
        with torch.autocast(X.device.type, enabled=False) if autocast else nullcontext():
            both = _leaf_values(
                rows.to(weight.dtype), weight, torch.cat([leaves, slopes[:, None]], 1), self.temperature
            )
        if self.temperature > 0:
            tangent = both[:, -1].sum()
            penalty = penalty + (tangent - tangent.detach())
        return both[:, :-1].contiguous().to(autocast or both.dtype), penalty


DEEPTAB_TREE = Peer(
    "NeuralDecisionTree",
    packages=("deeptab",),
    attributes=("inner_nodes", "leaf_nodes", "penalty_list", "temperature", "node_sampling"),
    methods=AcceleratedNeuralDecisionTree,
    replaces=("forward", "_forward", "_penalty_forward", "_cal_penalty", "_data_augment"),
    obstacle=_obstacle,
    rehearse=partial(rehearse_tree, penalty_option="return_penalty"),
)
