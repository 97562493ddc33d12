"""Many linear layers side by side, each for its own rows."""

import torch
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.nn.base import checked_count
from neuroforest.ops.indices import checked_group_count


class GroupedLinear(nn.Module):
    """`groups` independent nn.Linear layers, each for its own rows.

    Attributes:
        weight: [groups, out_features, in_features]
        bias: [groups, out_features], or None
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        groups: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        checked_group_count(groups, "groups")
        self.in_features = checked_count("in_features", in_features, least=0)
        self.out_features = checked_count("out_features", out_features, least=0)
        self.groups = groups
        self.weight = nn.Parameter(torch.empty(groups, out_features, in_features, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(groups, out_features, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw each group's parameters as nn.Linear does."""
        bound = self.in_features**-0.5 if self.in_features else 0
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, rows: Tensor, part: ops.Partition) -> Tensor:
        """Rows [B, ..., in_features], as `ops.sub_batch(x, part)` sorts them, give [B, ..., out_features]."""
        return ops.grouped_linear(rows, self.weight, self.bias, part)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, groups={self.groups}, bias={self.bias is not None}"
