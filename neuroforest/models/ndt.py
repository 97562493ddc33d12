"""The Neural Decision Tree of Xiao, arXiv:1712.05934."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest._torch import in_func_transform
from neuroforest.backends.settings import check_choice
from neuroforest.backends.tensors import widened
from neuroforest.models.ndt_nodes import Network, NodeMLPs, NodeModules, reset_all
from neuroforest.nn.base import checked_count
from neuroforest.ops.checks import MAX_DEPTH, check_floats, check_shape, check_tensor
from neuroforest.ops.indices import as_indices

PRESETS = ("default", "paper")
DEFAULT_BALANCE = 0.3


class Descent(NamedTuple):
    rows: Tensor  # the input of the target networks, in the batch's order
    leaves: Tensor  # [B]
    conditions: list[Tensor]  # [B, outputs] per level, of which the first decides
    nodes: list[Tensor]  # [B] per level, counted from the left of that level


class NeuralDecisionTree(nn.Module):
    """One hard binary tree with a condition network at each inner node and a target network at each leaf.

    A row goes left where its node's condition is positive, and pays only for the networks on its own path.
    Train on `loss`: the conditions learn from its information gain, not from the logits.

    Args:
        in_features: the width that the nodes see, after `features`
        out_features: classes
        depth: levels of conditions; there are 2**depth leaves. 0 leaves a single target network.
        condition, target: hidden sizes of an MLP (tanh in conditions, ReLU in targets), a module to copy and
            initialise afresh for each node, or a function that makes one. With MLPs alone, inputs are
            [..., in_features]; otherwise they are [B, ...].
        features: a network that runs before the tree
        dropout: after each hidden layer of the target MLPs
        preset: "default" scores splits by the sigmoid of the condition. "paper" is the literal method:
            `ops.dirac`, and each branch's input multiplied by its indicator.
        gain_weight: of the information gain in the loss
        balance: the reward for even splits: 0.3, or 0 with the paper preset
    """

    visited: Tensor  # [2**depth]: the leaves that training has reached

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        depth: int = 2,
        condition: Network = (300,),
        target: Network = (300, 100),
        features: nn.Module | None = None,
        dropout: float = 0.0,
        preset: str = "default",
        gain_weight: float = 1.0,
        balance: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if checked_count("depth", depth, least=0) > MAX_DEPTH:
            raise ValueError(f"depth must be from 0 to {MAX_DEPTH}, got {depth}")
        check_choice("preset", preset, PRESETS)
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {dropout}")
        if balance is None:
            balance = 0.0 if preset == "paper" else DEFAULT_BALANCE
        self.in_features, self.out_features, self.depth = in_features, out_features, depth
        self.preset, self.gain_weight, self.balance = preset, gain_weight, balance
        self.all_mlps = isinstance(condition, Sequence) and isinstance(target, Sequence)

        def level(count: int, network: Network, outputs: int, activation: nn.Module, dropout: float) -> nn.Module:
            if not isinstance(network, Sequence):
                return NodeModules(count, network, outputs, device=device, dtype=dtype)
            sizes = (in_features, *network, outputs)
            if min(sizes) < 1:
                raise ValueError(f"every layer needs a size of at least 1, got {list(sizes)}")
            return NodeMLPs(count, sizes, activation, dropout, device=device, dtype=dtype)

        self.features = nn.Identity() if features is None else features
        self.conditions = nn.ModuleList(level(2**above, condition, 1, nn.Tanh(), 0.0) for above in range(depth))
        self.targets = level(2**depth, target, out_features, nn.ReLU(), dropout)
        self.register_buffer("visited", torch.zeros(2**depth, dtype=torch.bool, device=device))

    def reset_parameters(self) -> None:
        for child in self.children():
            reset_all(child)
        self.visited.zero_()

    def forward(self, x: Tensor, labels: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        """Logits [..., out_features]. Given labels it returns `loss`, for wrappers that only see forward."""
        if labels is not None:
            return self.loss(x, labels, weights)
        rows, batch = self._rows(x)
        return self._logits(self._descend(rows, detour=not self.training)).reshape(*batch, self.out_features)

    def loss(self, x: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean cross-entropy at each row's leaf, less the information gain of every node.

        `weights` [...] say how much each row counts, in both terms.
        """
        rows, batch = self._rows(x)
        labels = as_indices("labels", labels, rows.device)
        check_shape("labels", labels, batch, "[...]")
        labels = labels.reshape(-1)
        descent = self._descend(rows, detour=not self.training)
        logits = widened(self._logits(descent))
        errors = self._errors(descent, logits, labels)
        if weights is None:
            error = errors.mean()
        else:
            check_shape("weights", weights, batch, "[...]")
            weights = weights.reshape(-1).to(logits.dtype)
            error = (errors * weights).sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
        if self.depth == 0:
            return error
        return error - self.gain_weight * self._gains(descent, labels, weights, logits.dtype).sum()

    @torch.no_grad()
    def route(self, x: Tensor) -> Tensor:
        """The leaf [...] that each row reaches, counted from the left."""
        rows, batch = self._rows(x)
        return self._descend(rows, detour=not self.training).leaves.reshape(batch)

    @torch.no_grad()
    def record_visits(self, batches: Iterable[Tensor]) -> None:
        """Count as trained only the leaves that these rows reach now, not those that rows once passed through."""
        visited = torch.zeros_like(self.visited)
        for x in batches:
            visited.index_fill_(0, self._descend(self._rows(x)[0], detour=False).leaves, True)
        self.visited.copy_(visited)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}, depth={self.depth}"
        return f"{sizes}, preset={self.preset!r}, gain_weight={self.gain_weight}, balance={self.balance}"

    def _rows(self, x: Tensor) -> tuple[Tensor, torch.Size]:
        """The tree's input with one batch axis, and the batch's own shape."""
        check_tensor("x", x)
        rows = self.features(x)
        if not self.all_mlps:
            return rows, rows.shape[:1]
        if rows.dim() == 0 or rows.shape[-1] != self.in_features:
            raise ValueError(f"the tree's input must have shape [..., {self.in_features}], got {list(rows.shape)}")
        if autocast := check_floats(("the tree's input",), (rows,)):
            rows = rows.to(autocast)  # once, not at every level
        return rows.reshape(-1, self.in_features), rows.shape[:-1]

    def _descend(self, rows: Tensor, detour: bool) -> Descent:
        node = rows.new_zeros(rows.shape[0], dtype=torch.int64)
        conditions, nodes = [], []
        for above, networks in enumerate(self.conditions):
            part = ops.partition(node, 2**above)
            if above == 0:
                outputs = networks(rows, part)
            else:
                outputs = ops.join_batch(networks(ops.sub_batch(rows, part), part), part)
            condition = outputs[:, 0]
            conditions.append(outputs)
            nodes.append(node)
            if self.preset == "paper" and torch.is_grad_enabled():
                own_indicator = ops.dirac(condition).sum(-1).to(rows.dtype)  # exactly 1, with a gradient
                rows = rows * own_indicator.reshape(-1, *[1] * (rows.dim() - 1))
            node = torch.add(condition <= 0, node, alpha=2)
            if detour:
                node = self._avoid_unvisited(node, above + 1)
        return Descent(rows, node, conditions, nodes)

    def _avoid_unvisited(self, node: Tensor, level: int) -> Tensor:
        """Swap a subtree that training never reached for its sibling, if training reached that."""
        seen = self.visited.view(2**level, -1).any(1)
        sibling = node ^ 1
        return torch.where(seen[sibling] & ~seen[node], sibling, node)

    def _logits(self, descent: Descent) -> Tensor:
        # torch.func forbids writing to a buffer.
        if self.training and not in_func_transform():
            self.visited.index_fill_(0, descent.leaves, True)
        part = ops.partition(descent.leaves, 2**self.depth)
        return ops.join_batch(self.targets(ops.sub_batch(descent.rows, part), part), part)

    def _errors(self, descent: Descent, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none")

    def _gains(self, descent: Descent, labels: Tensor, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        """Every inner node's gain, breadth-first, from one call for all levels."""
        conditions = torch.stack(descent.conditions)[..., 0].to(dtype)
        if self.preset == "paper":
            sides = ops.dirac(conditions)
        else:
            sides = torch.stack([conditions, -conditions], -1).sigmoid()
        nodes = torch.stack([node + (2**above - 1) for above, node in enumerate(descent.nodes)])
        return ops.information_gain(
            sides,
            labels.expand_as(nodes),
            nodes,
            count=2**self.depth - 1,
            classes=self.out_features,
            weights=None if weights is None else weights.expand_as(nodes),
            balance=self.balance,
        )
