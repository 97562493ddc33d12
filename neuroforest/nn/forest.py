"""A forest of soft trees as a layer."""

import torch
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.ops.checks import check_depth, gate_number

LEAF_KINDS = ("raw", "logit", "probability")


class NeuralForest(nn.Module):
    """Maps [..., in_features] to [..., out_features] through `trees` soft trees of 2**depth leaves.

    With "raw" leaves the output is the trees' mean, with "logit" leaves sqrt(trees) times that mean, and with
    "probability" leaves the logarithm of the mean distribution. Each goes straight into F.cross_entropy.
    """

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
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_depth(depth)
        gate_number(gate)
        if leaves not in LEAF_KINDS:
            raise ValueError(f"leaves must be one of {', '.join(LEAF_KINDS)}, got {leaves!r}")
        self.in_features, self.out_features, self.trees, self.depth = in_features, out_features, trees, depth
        self.leaf_kind, self.gate = leaves, gate

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(trees, *shape, device=device, dtype=dtype))

        self.weight = parameter(2**depth - 1, in_features)
        self.bias = parameter(2**depth - 1) if bias else None
        self.leaves = parameter(2**depth, out_features)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.in_features**-0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        nn.init.normal_(self.leaves, std=0 if self.leaf_kind == "logit" else 1)

    @torch.no_grad()
    def initialize_from(self, x: Tensor) -> None:
        """Move each split so that it passes through a random row of x."""
        if self.bias is None:
            raise ValueError("initialize_from moves the biases, and this forest has none")
        rows = x.reshape(-1, self.in_features)
        chosen = rows[torch.randint(len(rows), self.bias.shape, device=rows.device)]
        self.bias.copy_(-(self.weight * chosen).sum(-1))

    def forward(self, x: Tensor) -> Tensor:
        leaves = self.leaves.softmax(-1) if self.leaf_kind == "probability" else self.leaves
        out = ops.forest(x, self.weight, self.bias, leaves, gate=self.gate)
        if self.leaf_kind == "probability":
            return (out + torch.finfo(out.dtype).tiny).log()
        return out * self.trees**0.5 if self.leaf_kind == "logit" else out
