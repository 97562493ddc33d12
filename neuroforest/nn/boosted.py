"""A forest classifier whose errors are corrected by further forests."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.backends.settings import check_choice
from neuroforest.backends.tensors import wide_dtype
from neuroforest.nn.base import checked_count
from neuroforest.nn.forest import NeuralForest
from neuroforest.ops.checks import check_shape
from neuroforest.ops.indices import as_indices

LEAF_KINDS = ("probability", "logit")
_RIVALS_WITHIN = 10.0  # nats below the best of the wrong classes
BOOST_STARTS = ("log_probability", "probability")


def row_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    return (losses if weights is None else losses * weights).mean()


def _checked_target(x: Tensor, target: Tensor, weights: Tensor | None) -> Tensor:
    target = as_indices("target", target)
    check_shape("target", target, x.shape[:-1], "x.shape[:-1]")
    if weights is not None:
        check_shape("weights", weights, x.shape[:-1], "x.shape[:-1]")
    return target


class BoostedForest(nn.Module):
    """Maps [..., in_features] to log-probabilities [..., classes] through a base forest and `heads` boost heads.

    The base forest gives a distribution f. The scores start at ln f, and each head adds `rho` times its output.
    `loss` fits a head to the residual that the scores before it leave: one_hot(target) - softmax(scores).
    Heads see detached features, so they never change the base forest or the network that feeds it.

    Args:
        leaves: the base forest's, "probability" or "logit"
        boost_from: "probability" starts the scores at f itself, as GrCAN's paper does. Their softmax is then
            far too flat, until `calibrate` has set its temperature.
        per_tree_loss: train every base tree on its own log-loss, and not on that of their mean
    """

    temperature: Tensor

    def __init__(
        self,
        in_features: int,
        classes: int,
        *,
        trees: int = 50,
        depth: int = 6,
        heads: int = 1,
        rho: float = 1.0,
        leaves: str = "probability",
        boost_from: str = "log_probability",
        per_tree_loss: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        checked_count("heads", heads, least=0)
        if not 0 <= rho < math.inf:
            raise ValueError(f"rho must be finite and at least 0, got {rho}")
        check_choice("leaves", leaves, LEAF_KINDS)
        check_choice("boost_from", boost_from, BOOST_STARTS)
        if per_tree_loss and leaves != "probability":
            raise ValueError("per_tree_loss needs probability leaves")
        self.rho, self.boost_from, self.per_tree_loss = rho, boost_from, per_tree_loss

        def forest(kind: str) -> NeuralForest:
            return NeuralForest(
                in_features, classes, trees=trees, depth=depth, leaves=kind, bias=False, device=device, dtype=dtype
            )

        self.base = forest(leaves)
        # Each head keeps parameters of its own, so that an optimiser can step one head alone.
        self.heads = nn.ModuleList(forest("raw") for _ in range(heads))
        self.register_buffer("temperature", torch.empty((), device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw soft splits and base leaves. The heads' leaves are zero, so they change nothing until trained."""
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.normal_(parameter, std=self.base.in_features**-0.5)
            else:
                nn.init.normal_(parameter, std=1 if parameter is self.base.leaves else 0)
        nn.init.ones_(self.temperature)

    def extra_repr(self) -> str:
        return f"rho={self.rho}, boost_from={self.boost_from!r}, per_tree_loss={self.per_tree_loss}"

    def forward(self, x: Tensor) -> Tensor:
        return (self.stages(x)[..., -1, :] / self.temperature).log_softmax(-1)

    def stages(self, x: Tensor) -> Tensor:
        """The scores of the base forest, then those after each head: [..., heads + 1, classes]."""
        return self._accumulate(self.base(x).log_softmax(-1), self._corrections(x))

    def loss(self, x: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        """The base forest's log-loss plus each head's squared error, averaged over rows.

        `target` [...] holds class numbers, and `weights` [...] multiplies each row's loss.
        """
        target = _checked_target(x, target, weights)
        one_hot = F.one_hot(target, self.base.out_features).unsqueeze(-2)
        # The distributions that are trained, [..., trees or 1, classes]. Their mean is the base forest's.
        trained = self.base(x, per_tree=True) if self.per_tree_loss else self.base(x).log_softmax(-1).unsqueeze(-2)
        losses = -(trained * one_hot).sum(-1).mean(-1)
        corrections = self._corrections(x)
        if corrections is not None:
            log_base = trained.detach().logsumexp(-2).log_softmax(-1)
            residuals = one_hot - self._accumulate(log_base, corrections.detach())[..., :-1, :].softmax(-1)
            losses = losses + (residuals - corrections).square().sum((-2, -1))
        return row_mean(losses, weights)

    @torch.no_grad()
    def calibrate(self, x: Tensor, target: Tensor, weights: Tensor | None = None) -> None:
        """Set the temperature, from 0.01 to 100, that gives these rows the least log-loss. No predicted class changes.

        Pass rows that were not trained on. As in Platt scaling, n rows' labels count as wrong with a chance of
        1 / (n + 2), so that a few rows without a mistake do not make the output certain.
        """
        target = _checked_target(x, target, weights)
        classes = self.base.out_features
        scores = self.stages(x)[..., -1, :].reshape(-1, classes).to(wide_dtype(self.temperature))
        shares = scores.new_ones(len(scores)) if weights is None else weights.flatten().to(scores)
        if not shares.sum() > 0:
            raise ValueError("calibrate needs at least one row with a weight above 0")
        if not (scores.isfinite().all() and shares.isfinite().all() and (shares >= 0).all()):
            raise ValueError("calibrate needs rows whose scores are finite, and finite weights of at least 0")
        shares = shares / shares.sum()
        doubt = 1 / (1 / shares.square().sum() + 2)  # unequal weights are worth fewer rows
        is_label = F.one_hot(target.flatten(), classes).bool()
        others = scores.masked_fill(is_label, -torch.inf)
        # Doubt in favour of a class that the model rules out would flatten all the others too.
        is_rival = ~is_label & (others > others.amax(-1, keepdim=True) - _RIVALS_WITHIN)
        labels = torch.where(is_label, 1 - doubt, doubt * is_rival / is_rival.sum(-1, keepdim=True).clamp(min=1))
        # The log-loss is convex in 1 / temperature, so the sign of its slope says which way the least lies.
        exponent = scores.new_zeros(())
        for halvings in range(16):
            slope = (shares[:, None] * ((scores / 10**exponent).softmax(-1) - labels) * scores).sum()
            exponent += slope.sign() / 2**halvings
        self.temperature.copy_(10**exponent)

    def _corrections(self, x: Tensor) -> Tensor | None:
        """Every head's output from one fused call: [..., heads, classes]."""
        if not self.heads:
            return None
        heads: Any = self.heads
        weights = [h.weight if h.temperature is None else h.weight / h.present_temperature() for h in heads]
        leaves = torch.stack([head.leaves for head in heads])
        return ops.forest(x.detach(), torch.stack(weights), None, leaves, gate=self.base.gate)

    def _accumulate(self, log_base: Tensor, corrections: Tensor | None) -> Tensor:
        start = (log_base.exp() if self.boost_from == "probability" else log_base).unsqueeze(-2)
        if corrections is None:
            return start
        return torch.cat([start, start + self.rho * corrections.cumsum(-2)], -2)
