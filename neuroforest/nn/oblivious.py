"""The layer of NODE (Popov, Morozov and Babenko): oblivious trees that learn which feature each level tests."""

import math
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.backends.gates import gate_named
from neuroforest.backends.settings import check_choice
from neuroforest.backends.tensors import widened
from neuroforest.nn.base import ForestLayer
from neuroforest.nn.frozen import cached
from neuroforest.ops.checks import check_floats

# initialize_from takes as many trees at a time as keep their feature values within this many elements.
BLOCK_ELEMENTS = 1 << 22
SELECTIONS = {"entmax15": ops.entmax15, "sparsemax": ops.sparsemax}


def _choice(scores: Tensor, selection: str) -> Tensor:
    return SELECTIONS[selection](widened(scores))


def _affine_splits(
    scores: Tensor, threshold: Tensor, log_temperature: Tensor, temperature: Tensor | None, selection: str
) -> tuple[Tensor, Tensor]:
    """F.linear's weight and bias. Scaling these spares two passes over the logits, which are usually more numerous."""
    choice = _choice(scores, selection)
    sharpness = (-log_temperature.to(choice.dtype)).exp()
    if temperature is not None:
        sharpness = sharpness / temperature
    return (choice * sharpness[..., None]).flatten(0, 1), (-threshold * sharpness).flatten()


class ObliviousForest(ForestLayer):
    """Maps [..., in_features] to [..., out_features], the mean of `trees` trees with one split per level.

    A level's logit is (x . selection(feature_scores) - threshold) / exp(log_temperature).

    Args:
        gate: as in `ops.forest`
        selection: "entmax15" or "sparsemax"
        temperature: divides every logit further. Assign to the attribute to anneal it.

    Attributes:
        feature_scores: [trees, depth, in_features], root first
        threshold, log_temperature: [trees, depth]
        leaves: [trees, 2**depth, out_features]
    """

    selection = "entmax15"  # for layers that 0.1.0 pickled

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        trees: int = 128,
        depth: int = 6,
        gate: str = "entmoid15",
        selection: str = "entmax15",
        temperature: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, trees, depth, gate)
        check_choice("selection", selection, tuple(SELECTIONS))
        self.selection = selection

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(trees, *shape, device=device, dtype=dtype))

        self.feature_scores = parameter(depth, in_features)
        self.threshold = parameter(depth)
        self.log_temperature = parameter(depth)
        self.leaves = parameter(2**self.depth, out_features)
        self.temperature = temperature
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw splits that suit standardised input. `initialize_from` fits them to any other."""
        self.reset_temperature()
        nn.init.uniform_(self.feature_scores)
        nn.init.normal_(self.threshold, std=self.in_features**-0.5)
        nn.init.constant_(self.log_temperature, -math.log(gate_named(self.gate).widest_logit))
        nn.init.normal_(self.leaves)

    @torch.no_grad()
    def initialize_from(self, x: Tensor) -> None:
        """Put each threshold at a random quantile of x, and set each temperature so that no row saturates its gate.

        Only parameters change, and nothing runs by itself on a first batch, so a loaded model stays as it was saved.
        """
        choice = self.feature_choice()
        rows = self.sample_rows(x).to(choice.dtype)
        # Measured from the first row, a constant feature is exactly zero, and rounding cannot pass for spread.
        origin, rows = rows[0], rows - rows[0]
        block = max(1, BLOCK_ELEMENTS // (len(rows) * self.depth))
        for start in range(0, self.trees, block):
            trees = slice(start, start + block)
            with torch.autocast(rows.device.type, enabled=False):
                values = choice[trees] @ rows.T
            # A random row's value is a uniformly random quantile, found with no sort.
            picks = torch.randint(len(rows), (*values.shape[:2], 1), device=rows.device)
            threshold = values.gather(-1, picks).squeeze(-1)
            widest = (values - threshold[..., None]).abs().amax(-1)
            self.threshold[trees] = threshold + (choice[trees] * origin).sum(-1)
            self.log_temperature[trees] = (widest.where(widest > 0, 1) / gate_named(self.gate).widest_logit).log()

    def feature_choice(self) -> Tensor:
        """How much each level uses each feature, in fp32 or wider: [trees, depth, in_features], summing to one."""
        return _choice(self.feature_scores, self.selection)

    def forward(self, x: Tensor, *, tree_weights: Tensor | None = None, per_tree: bool = False) -> Tensor:
        """`tree_weights` [..., trees] multiply the trees' outputs. `per_tree` gives [..., trees, out_features]."""
        self.check_input(x)
        autocast = check_floats(("x", "leaves"), (x, self.leaves))
        settings = self.feature_scores, self.threshold, self.log_temperature, self.present_temperature()
        weight, bias = cached(self, "splits", _affine_splits, *settings, self.selection)
        # On unscaled input a logit is a small difference of large numbers, which 16 bits would lose.
        with torch.autocast(x.device.type, enabled=False) if autocast else nullcontext():
            logits = F.linear(x.to(weight.dtype), weight, bias)
        logits = logits.unflatten(-1, (self.trees, self.depth)).to(self.leaves.dtype)
        return ops.oblivious_forest(logits, self.leaves, gate=self.gate, tree_weights=tree_weights, per_tree=per_tree)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, selection={self.selection!r}"
