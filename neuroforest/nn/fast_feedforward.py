"""The fast feedforward layer of Belcak and Wattenhofer (arXiv:2308.14711): a tree with a small network in each leaf."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.nn.base import check_features, checked_count
from neuroforest.nn.leaf_networks import Activation, LeafNetworks
from neuroforest.ops.checks import check_depth, check_floats


class FastFeedForward(nn.Module):
    """Maps [..., in_features] to [..., out_features] through 2**depth networks of `leaf_width` hidden units.

    In training, sigmoid gates mix all the networks. After `eval()` a row takes only the one that its splits' signs lead
    to. The two agree as far as the gates are near 0 or 1, which `hardening_penalty` brings about.

    Args:
        depth: 1 to 16
        activation: of the hidden units: a function, or a module such as nn.GELU()

    Attributes:
        weight: [2**depth - 1, in_features], nodes breadth-first. A logit above 0 goes left.
        bias: [2**depth - 1]
        hidden_weight, hidden_bias: [2**depth, in_features, leaf_width] and [2**depth, leaf_width]
        output_weight, output_bias: [2**depth, leaf_width, out_features] and [2**depth, out_features]
    """

    def __init__(
        self,
        in_features: int,
        leaf_width: int,
        out_features: int,
        *,
        depth: int = 4,
        activation: Activation = F.relu,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = checked_count("in_features", in_features)
        self.leaf_width = checked_count("leaf_width", leaf_width)
        self.out_features = checked_count("out_features", out_features)
        self.depth = checked_count("depth", depth)
        check_depth(self.depth)
        if not callable(activation) or isinstance(activation, type):
            raise TypeError(f"activation must be a function or a module, such as nn.GELU(), got {activation!r}")
        self.activation = activation

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        leaves = 2**self.depth
        self.weight, self.bias = parameter(leaves - 1, in_features), parameter(leaves - 1)
        self.hidden_weight, self.hidden_bias = parameter(leaves, in_features, leaf_width), parameter(leaves, leaf_width)
        self.output_weight = parameter(leaves, leaf_width, out_features)
        self.output_bias = parameter(leaves, out_features)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each split and each layer of a leaf as nn.Linear does."""
        for parameter in (self.weight, self.bias, self.hidden_weight, self.hidden_bias):
            nn.init.uniform_(parameter, -(self.in_features**-0.5), self.in_features**-0.5)
        for parameter in (self.output_weight, self.output_bias):
            nn.init.uniform_(parameter, -(self.leaf_width**-0.5), self.leaf_width**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        rows = self._rows(x)
        leaves = LeafNetworks(
            self.hidden_weight, self.hidden_bias, self._activated, self.output_weight, self.output_bias
        )
        if self.training:
            out = leaves.mixed(rows, ops.leaf_reach(F.linear(rows, self.weight, self.bias)[:, None]).squeeze(1))
        else:
            out = leaves.routed(rows, self.leaf_index(rows))
        return out.view(*x.shape[:-1], self.out_features)

    def leaf_index(self, x: Tensor) -> Tensor:
        """The leaf that each row takes after `eval()`, counted from the left: int64 [...]."""
        check_features(x, self.in_features)
        return ops.leaf_index(x, self.weight[None], self.bias[None]).squeeze(-1)

    def hardening_penalty(self, x: Tensor) -> Tensor:
        """A loss term: the entropy of a gate in nats, as a mean over rows and nodes. It is 0 if all are sure."""
        sureness = F.linear(self._rows(x), self.weight, self.bias).abs()
        return (F.softplus(-sureness) + sureness * (-sureness).sigmoid()).mean()

    def _activated(self, hidden: Tensor) -> Tensor:
        """As [rows, leaf_width] in both modes, or nn.PReLU would take the leaves for its channels in training."""
        return self.activation(hidden.flatten(0, -2)).reshape(hidden.shape)

    def _rows(self, x: Tensor) -> Tensor:
        check_features(x, self.in_features)
        check_floats(("x", "weight"), (x, self.weight))
        return x.reshape(-1, self.in_features)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, leaf_width={self.leaf_width}, out_features={self.out_features}"
        return f"{sizes}, depth={self.depth}"
