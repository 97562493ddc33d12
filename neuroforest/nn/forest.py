"""A forest of soft trees with affine splits, as a layer."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.backends.gates import gate_named
from neuroforest.backends.settings import check_choice
from neuroforest.backends.tensors import wide_dtype
from neuroforest.nn.balance import SMOOTHING, balance_penalty
from neuroforest.nn.base import ForestLayer, checked_count
from neuroforest.nn.probability import BLOCK_ELEMENTS, em_step, forest_log_probabilities
from neuroforest.ops.checks import check_shape
from neuroforest.ops.indices import as_indices

LEAF_KINDS = ("raw", "logit", "probability")


def _logit_deviations(rows: Tensor, weight: Tensor) -> Tensor:
    """For each tree, the root of its logits' mean variance over the rows, in fp32 or wider."""
    rows, weight = rows.to(wide_dtype(weight)), weight.to(wide_dtype(weight))
    rows = rows - rows[0]  # a constant feature is then exactly zero, and rounding cannot pass for spread
    unit = rows.abs().max().clamp(min=torch.finfo(rows.dtype).tiny)  # in which no square overflows
    squares = weight.new_zeros(len(weight))
    with torch.autocast(rows.device.type, enabled=False):
        for block in ((rows - rows.mean(0)) / unit).split(max(1, BLOCK_ELEMENTS // weight[..., 0].numel())):
            squares += (weight @ block.T).square_().sum((1, 2))
    return (squares / (len(rows) * weight.shape[1])).sqrt() * unit


class NeuralForest(ForestLayer):
    """Maps [..., in_features] to [..., out_features] through `trees` soft trees of 2**depth leaves.

    Args:
        depth: 1 to 16
        leaves: what the output is. Each kind goes straight into F.cross_entropy.
            "raw": the trees' mean.
            "logit": sqrt(trees) times that mean, so that a step moves it alike whatever the number of trees.
            "probability": the logarithm of the mean distribution, each leaf holding a softmax.
        gate: as in `ops.forest`
        temperature: divides every logit. Assign to the attribute to anneal it.
        bias: whether splits have one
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
        temperature: float | None = None,
        bias: bool = True,
        features_per_tree: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, trees, depth, gate)
        check_choice("leaves", leaves, LEAF_KINDS)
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
        self.temperature = temperature
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw splits that suit standardised input, and the feature subsets. Logit leaves start near zero."""
        self.reset_temperature()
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
    def initialize_from(self, x: Tensor, *, rescale: bool = True) -> None:
        """Move each split so that it passes through a random row of x.

        With `rescale`, each tree's weights are first scaled so that its logits spread over x as a new layer's do over
        standardised input. The temperature divides them afterwards. A pruned or parametrized weight keeps its scale.
        """
        if self.bias is None:
            raise ValueError("initialize_from moves the biases, and this forest has none")
        rows, weight = self.sample_rows(x), self._masked_weight()
        if rescale and isinstance(self.weight, nn.Parameter):
            deviation = _logit_deviations(rows, weight)
            factor = torch.where(deviation > 0, gate_named(self.gate).logit_deviation / deviation, 1)
            weight = (weight * factor[:, None, None]).to(weight.dtype)
            if not weight.isfinite().all():
                raise ValueError(f"x varies too little for weights of {weight.dtype}")
            self.weight.copy_(weight)
        chosen = rows[torch.randint(len(rows), self.bias.shape, device=rows.device)]
        self.bias.copy_(-(weight * chosen).sum(-1))

    def forward(
        self, x: Tensor, *, tree_weights: Tensor | None = None, per_tree: bool = False, with_penalty: bool = False
    ) -> Any:
        """`tree_weights` [..., trees] multiply the trees' outputs, or their distributions.

        `per_tree` gives the terms of the mean, [..., trees, out_features], as logarithms with probability leaves.
        `with_penalty` gives the pair of that output and `balance_penalty(x)`, for much less than two calls cost.
        """
        masses = []

        def forest_noting_mass(*tensors: Any, **options: Any) -> Tensor:
            out, mass = ops.forest_and_mass(*tensors, **options)
            masses.append(mass)
            return out

        mix: Any = forest_noting_mass if with_penalty else ops.forest
        if self.leaf_kind == "probability":
            mix = partial(forest_log_probabilities, forest=mix)
        out = mix(*self._splits(x), self.leaves, gate=self.gate, tree_weights=tree_weights, per_tree=per_tree)
        out = out * self.trees**0.5 if self.leaf_kind == "logit" else out
        return (out, balance_penalty(masses[0])) if with_penalty else out

    def leaf_reach(self, x: Tensor) -> Tensor:
        """The probability that a row reaches each leaf: [..., trees, 2**depth]."""
        x, weight, bias = self._splits(x)
        logits = F.linear(x, weight.flatten(0, 1), bias if bias is None else bias.flatten())
        return ops.leaf_reach(logits.unflatten(-1, weight.shape[:2]), gate=self.gate)

    def leaf_index(self, x: Tensor) -> Tensor:
        """The leaf that a row reaches by taking the likelier side of each split: int64 [..., trees]."""
        return ops.leaf_index(*self._splits(x))

    def balance_penalty(self, x: Tensor, *, smoothing: float = SMOOTHING) -> Tensor:
        """A loss term, least (depth * ln 2) when every node sends half of the rows that reach it each way.

        `smoothing` rows are added to each side of a node, which keeps it finite where a side is empty.
        """
        if not 0 < smoothing < math.inf:
            raise ValueError(f"smoothing must be positive and finite, got {smoothing}")
        return balance_penalty(ops.leaf_mass(*self._splits(x), gate=self.gate), smoothing)

    @torch.no_grad()
    def update_leaves(self, x: Tensor, target: Tensor, *, iterations: int = 1) -> None:
        """Refit probability leaves to the class indices `target` by EM, with the splits held still.

        No iteration lowers the trees' summed log-likelihood. Pass the whole training set: rows are taken in blocks.
        """
        if self.leaf_kind != "probability":
            raise ValueError(f"update_leaves needs leaves='probability', and this forest has {self.leaf_kind!r}")
        rows = self.sample_rows(x)
        labels = as_indices("target", target).flatten()
        check_shape("target", target, x.shape[:-1], "x.shape[:-1]")
        if labels.min() < 0 or labels.max() >= self.out_features:
            raise ValueError(f"target must hold class indices from 0 to {self.out_features - 1}")
        rows, weight, bias = self._splits(rows)
        for _ in range(checked_count("iterations", iterations)):
            self.leaves.copy_(em_step(rows, labels, weight, bias, self.leaves, self.gate))

    def _masked_weight(self) -> Tensor:
        if self.feature_mask is None:
            return self.weight
        return self.weight * self.feature_mask[:, None].to(self.weight.dtype)

    def _splits(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The ops' first three arguments. The temperature goes into x, which deep trees' weights far outnumber."""
        self.check_input(x)
        weight, bias, temperature = self._masked_weight(), self.bias, self.present_temperature()
        if temperature is None:
            return x, weight, bias
        return x / temperature, weight, bias if bias is None else bias / temperature

    def extra_repr(self) -> str:
        subsets = f", features_per_tree={self.features_per_tree}" if self.features_per_tree else ""
        return f"{super().extra_repr()}, leaves={self.leaf_kind!r}, bias={self.bias is not None}{subsets}"
