"""The networks at one level of a Neural Decision Tree. Each maps rows sorted by node to [B, outputs]."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest._torch import AnyBatchNorm
from neuroforest.nn import GroupedLinear
from neuroforest.ops import Partition

Network = Sequence[int] | nn.Module | Callable[[], nn.Module]


def reset_all(module: nn.Module) -> None:
    """Draw new parameters, leaving the job to the outermost modules that know how."""
    if callable(reset := getattr(module, "reset_parameters", None)):
        reset()
    else:
        for child in module.children():
            reset_all(child)


class NodeMLPs(nn.Module):
    """One MLP per node, all run at once on the grouped kernels."""

    layers: Any  # a ModuleList, which cannot say what it holds

    def __init__(self, count: int, sizes: Sequence[int], activation: nn.Module, dropout: float, **factory: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(GroupedLinear(*pair, groups=count, **factory) for pair in pairwise(sizes))
        self.activation = activation
        self.dropout = dropout

    def forward(self, rows: Tensor, part: Partition) -> Tensor:
        rows = rows.flatten(1)
        *hidden, last = self.layers
        for layer in hidden:
            rows = self.activation(layer(rows, part))
            if self.dropout:
                rows = F.dropout(rows, self.dropout, self.training)
        return last(rows, part)

    def extra_repr(self) -> str:
        return f"dropout={self.dropout}"


class NodeModules(nn.Module):
    """Any module per node. They run one after another, so the host waits for the sub-batches' sizes."""

    def __init__(self, count: int, network: Any, outputs: int, **factory: Any) -> None:
        super().__init__()
        self.outputs = outputs
        is_template = isinstance(network, nn.Module)
        self.nodes = nn.ModuleList(copy.deepcopy(network) if is_template else network() for _ in range(count))
        self.nodes.to(**factory)
        if is_template:
            reset_all(self.nodes)  # a child with its parent's condition would send all its rows one way

    def forward(self, rows: Tensor, part: Partition) -> Tensor:
        if rows.shape[0] == 0:
            return self._run(self.nodes[0], rows)
        sub_batches = rows.split(part.offsets.diff().tolist())
        return torch.cat([self._run(node, own) for node, own in zip(self.nodes, sub_batches) if len(own)])

    def _run(self, node: nn.Module, rows: Tensor) -> Tensor:
        out = _run_on_one_row(node, rows) if len(rows) == 1 else node(rows)
        if self.outputs == 1 and out.dim() == 1:
            out = out[:, None]
        if out.shape != (len(rows), self.outputs):
            raise ValueError(f"a node's network must return shape [rows, {self.outputs}], got {list(out.shape)}")
        return out


def _run_on_one_row(node: nn.Module, rows: Tensor) -> Tensor:
    """Any node can be left with one row, on which batch normalisation cannot train: use its running statistics."""
    norms = [part for part in node.modules() if isinstance(part, AnyBatchNorm) and part.training]
    try:
        for norm in norms:
            norm.eval()
        return node(rows)
    finally:
        for norm in norms:
            norm.train()
