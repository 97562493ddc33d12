"""A forest of soft trees with affine splits, as a layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.backends.gates import gate_named
from neuroforest.backends.tensors import wide_dtype
from neuroforest.nn.balance import balance_penalty
from neuroforest.nn.base import ForestLayer, checked_count
from neuroforest.nn.probability import em_step, forest_log_probabilities
from neuroforest.ops.checks import check_shape, check_tensor

LEAF_KINDS = ("raw", "logit", "probability")


class NeuralForest(ForestLayer):
    """Maps [..., in_features] to [..., out_features] through `trees` soft trees of 2**depth leaves.

    Args:
        leaves: what the output is. Each kind goes straight into F.cross_entropy.
            "raw": the trees' mean.
            "logit": sqrt(trees) times that mean, so that a step moves it alike whatever the number of trees.
            "probability": the logarithm of the mean distribution, each leaf holding a softmax.
        gate: as in `ops.forest`
        features_per_tree: let each tree see only this many features, drawn at random

    Attributes:
        weight: [trees, 2**depth - 1, in_features], nodes breadth-first
        bias: [trees, 2**depth - 1], or None
        leaves: [trees, 2**depth, out_features]
        feature_mask: bool [trees, in_features], or None when every tree sees every feature
    """

    feature_mask: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        trees: int = 32,
        depth: int = 5,
        leaves: str = "raw",
        gate: str = "sigmoid",
        bias: bool = True,
        features_per_tree: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, trees, depth, gate)
        if leaves not in LEAF_KINDS:
            raise ValueError(f"leaves must be one of {', '.join(LEAF_KINDS)}, got {leaves!r}")
        if features_per_tree is not None and checked_count("features_per_tree", features_per_tree) > in_features:
            raise ValueError(f"features_per_tree must be at most in_features, {in_features}, got {features_per_tree}")
        self.leaf_kind = leaves
        self.features_per_tree = features_per_tree

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(trees, *shape, device=device, dtype=dtype))

        count = 2**self.depth
        self.weight = parameter(count - 1, in_features)
        self.bias = parameter(count - 1) if bias else None
        self.leaves = parameter(count, out_features)
        mask = torch.empty(trees, in_features, device=device, dtype=torch.bool) if features_per_tree else None
        self.register_buffer("feature_mask", mask)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw splits that suit standardised input, and the feature subsets. Logit leaves start near zero."""
        fan_in = self.features_per_tree or self.in_features
        nn.init.normal_(self.weight, std=gate_named(self.gate).logit_deviation * fan_in**-0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        # Equal leaves would give the splits, and the layers below, no gradient on the first step.
        nn.init.normal_(self.leaves, std=0.01 if self.leaf_kind == "logit" else 1)
        if self.feature_mask is not None:
            ranks = torch.rand(self.feature_mask.shape, device=self.feature_mask.device).argsort(-1)
            self.feature_mask.copy_(ranks < fan_in)
            self.weight.copy_(self._masked_weight())

    @torch.no_grad()
    def initialize_from(self, x: Tensor) -> None:
        """Move each split so that it passes through a random row of x."""
        if self.bias is None:
            raise ValueError("initialize_from moves the biases, and this forest has none")
        rows = self.sample_rows(x)
        chosen = rows[torch.randint(len(rows), self.bias.shape, device=rows.device)]
        self.bias.copy_(-(self._masked_weight() * chosen).sum(-1))

    def forward(self, x: Tensor, *, tree_weights: Tensor | None = None, per_tree: bool = False) -> Tensor:
        """`tree_weights` [..., trees] multiply the trees' outputs, or their distributions.

        `per_tree` gives the terms of the mean, [..., trees, out_features], as logarithms with probability leaves.
        """
        self.check_input(x)
        mix = forest_log_probabilities if self.leaf_kind == "probability" else ops.forest
        weight = self._masked_weight()
        out = mix(x, weight, self.bias, self.leaves, gate=self.gate, tree_weights=tree_weights, per_tree=per_tree)
        return out * self.trees**0.5 if self.leaf_kind == "logit" else out

    def leaf_reach(self, x: Tensor) -> Tensor:
        """The probability that a row reaches each leaf: [..., trees, 2**depth]."""
        return ops.leaf_reach(self._logits(x), gate=self.gate)

    def leaf_index(self, x: Tensor) -> Tensor:
        """The leaf that a row reaches by taking the likelier side of each split: int64 [..., trees]."""
        self.check_input(x)
        return ops.leaf_index(x, self._masked_weight(), self.bias)

    def balance_penalty(self, x: Tensor, *, smoothing: float = 1e-3) -> Tensor:
        """A loss term, least (depth * ln 2) when every node sends half of the rows that reach it each way.

        `smoothing` rows are added to each side of a node, which keeps it finite where a side is empty.
        """
        if not smoothing > 0:
            raise ValueError(f"smoothing must be positive, got {smoothing}")
        logits = self._logits(x)
        reach = ops.leaf_reach(logits.to(wide_dtype(logits)), gate=self.gate)
        return balance_penalty(reach.reshape(-1, *reach.shape[-2:]).sum(0), smoothing)

    @torch.no_grad()
    def update_leaves(self, x: Tensor, target: Tensor, *, iterations: int = 1) -> None:
        """Refit probability leaves to the class indices `target` by EM, with the splits held still.

        No iteration lowers the trees' summed log-likelihood. Pass the whole training set: rows are taken in blocks.
        """
        if self.leaf_kind != "probability":
            raise ValueError(f"update_leaves needs leaves='probability', and this forest has {self.leaf_kind!r}")
        rows = self.sample_rows(x)
        check_tensor("target", target)
        check_shape("target", target, x.shape[:-1], "x.shape[:-1]")
        if target.is_floating_point():
            raise TypeError(f"target must hold integer class indices, got {target.dtype}")
        labels = target.flatten().long()
        if labels.min() < 0 or labels.max() >= self.out_features:
            raise ValueError(f"target must hold class indices from 0 to {self.out_features - 1}")
        weight = self._masked_weight()
        for _ in range(checked_count("iterations", iterations)):
            self.leaves.copy_(em_step(rows, labels, weight, self.bias, self.leaves, self.gate))

    def _masked_weight(self) -> Tensor:
        if self.feature_mask is None:
            return self.weight
        return self.weight * self.feature_mask[:, None].to(self.weight.dtype)

    def _logits(self, x: Tensor) -> Tensor:
        self.check_input(x)
        bias = None if self.bias is None else self.bias.flatten()
        return F.linear(x, self._masked_weight().flatten(0, 1), bias).unflatten(-1, self.weight.shape[:2])

    def extra_repr(self) -> str:
        subsets = f", features_per_tree={self.features_per_tree}" if self.features_per_tree else ""
        return f"{super().extra_repr()}, leaves={self.leaf_kind!r}, bias={self.bias is not None}{subsets}"
