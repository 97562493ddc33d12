"""Training a Neural Decision Tree so that its leaves do not starve (docs/ndt.md)."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest.models.ndt import Descent, NeuralDecisionTree
from neuroforest.models.ndt_shared_nodes import SharedConditions, SharedTargets, taking_unscaled

DEFAULT_TEACHING = 0.6
_TRUST_PACE = 4.0  # so that one number can cross its range in a short run


class SharedDecisionTree(NeuralDecisionTree):
    """A `NeuralDecisionTree` whose nodes share weights, so that every row trains every leaf.

    A leaf's weights are the root's plus a small part for each node on its path, and a level's conditions have
    common hidden layers. The nodes must be MLPs, and the preset the default. Once trained, use `folded`.

    Args:
        in_features: the width that the nodes see
        out_features: classes
        own: how fast a leaf's weights may leave the root's, as a share of the root's pace: one number, or one for each
            layer of the target. 0 keeps a layer the same in all leaves, which saves time.
        teaching: from 0 to 1. Above 0, each level's hidden layers also learn the classes, and this share of a row's
            label becomes what they and the leaf predict together.
        stray: about this share of the rows train another leaf than their own, so that leaves can overrule the route
        **tree: the other arguments of `NeuralDecisionTree`
    """

    conditions: Any  # built as NodeMLPs, then replaced
    targets: Any
    input_scale: Tensor  # []
    input_offset: Tensor  # [in_features]

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        own: float | Sequence[float] = 0.4,
        teaching: float = DEFAULT_TEACHING,
        stray: float = 0.0,
        **tree: Any,
    ) -> None:
        super().__init__(in_features, out_features, **tree)
        if not self.all_mlps or self.preset == "paper":
            raise ValueError("sharing needs hidden sizes for condition and target, and the default preset")
        layers = len(self.targets.layers)
        paces = list(own) if isinstance(own, Sequence) else [own] * layers
        if len(paces) != layers or not all(0 <= pace < math.inf for pace in paces):
            raise ValueError(f"own must be a number of at least 0, or {layers} of them, one for each layer; got {own}")
        for name, share in (("teaching", teaching), ("stray", stray)):
            if not 0 <= share <= 1:
                raise ValueError(f"{name} must be from 0 to 1, got {share}")
        self.teaching, self.stray = (teaching, stray) if self.depth else (0.0, 0.0)
        self._sizes = {name: tree[name] for name in ("condition", "target", "dropout") if name in tree}
        classes = out_features if self.teaching else 0
        self.conditions = nn.ModuleList(SharedConditions(level, classes) for level in self.conditions)
        self.targets = SharedTargets(self.targets, self.depth, paces)
        like = next(self.targets.parameters())
        self.trust = nn.Parameter(like.new_zeros(())) if self.teaching else None
        self.register_buffer("input_scale", like.new_ones(()))
        self.register_buffer("input_offset", like.new_zeros(in_features))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.trust is not None:
            nn.init.zeros_(self.trust)
        self.input_scale.fill_(1)
        self.input_offset.zero_()

    @torch.no_grad()
    def initialize_from(self, x: Tensor) -> None:
        """Train as if each input had mean 0 over these rows, and all together deviation 1. Pixels need this."""
        rows = super()._rows(x)[0].double()
        centre = rows.mean(0)
        spread = (rows - centre).square().mean().sqrt()
        if not spread.isfinite():
            raise ValueError("initialize_from needs at least one row, and finite values")
        self.input_scale.fill_(1 / float(spread) if spread else 1)
        self.input_offset.copy_(-centre * self.input_scale)

    @torch.no_grad()
    def folded(self) -> NeuralDecisionTree:
        """A new `NeuralDecisionTree` that computes the same, in the same mode."""
        tree = NeuralDecisionTree(
            self.in_features,
            self.out_features,
            depth=self.depth,
            gain_weight=self.gain_weight,
            balance=self.balance,
            device="meta",
            **self._sizes,
        ).train(self.training)
        tree.features = copy.deepcopy(self.features)  # whose parts may be in modes of their own
        levels: list[Any] = [*tree.conditions, tree.targets]
        for shared, plain in zip([*self.conditions, self.targets], levels):
            first, *later = shared.plain_layers()
            layers = [taking_unscaled(first, self.input_scale, self.input_offset), *later]
            for layer, (weight, bias) in zip(plain.layers, layers):
                layer.weight = nn.Parameter(weight.expand(layer.weight.shape).clone())
                layer.bias = nn.Parameter(bias.expand(layer.bias.shape).clone())
        tree.visited = self.visited.clone()
        return tree

    def _rows(self, x: Tensor) -> tuple[Tensor, torch.Size]:
        rows, batch = super()._rows(x)
        return torch.addcmul(self.input_offset, rows, self.input_scale).to(rows.dtype), batch

    def _logits(self, descent: Descent) -> Tensor:
        leaves = descent.leaves
        if self.training and self.stray:
            turns = torch.rand(len(leaves), self.depth, device=leaves.device) < self.stray / self.depth
            leaves = leaves ^ (turns * 2 ** torch.arange(self.depth, device=leaves.device)).sum(1)
        return super()._logits(descent._replace(leaves=leaves))

    def _errors(self, descent: Descent, logits: Tensor, labels: Tensor) -> Tensor:
        error_of = partial(F.cross_entropy, reduction="none")
        if self.trust is None:
            return error_of(logits, labels)
        teachers = [outputs[:, 1:].to(logits.dtype) for outputs in descent.conditions]
        # The labels decide how much the conditions count, so weak ones hold no leaf back.
        trust = (_TRUST_PACE * self.trust).sigmoid().to(logits.dtype)
        together = logits.detach().lerp(torch.stack(teachers).detach().mean(0), trust)
        leaf = error_of(logits, labels).lerp(error_of(logits, together.detach().softmax(1)), self.teaching)
        return leaf + sum(error_of(other, labels) for other in (*teachers, together))
