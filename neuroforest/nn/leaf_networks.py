"""A network with one hidden layer in each of L leaves: all of them mixed, or one for each row."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest import ops
from neuroforest.ops.products import grouped_matmul, matmul

Activation = Callable[[Tensor], Tensor]
MOST_COPIED = 1 << 16  # weights. Up to this, giving each row a copy costs less than sorting the rows.


def _by_own_copy(rows: Tensor, weight: Tensor, leaf: Tensor) -> Tensor:
    return torch.bmm(rows[:, None], weight.index_select(0, leaf)).squeeze(1)


def _plus(product: Tensor, bias: Tensor) -> Tensor:
    return product + bias.to(product.dtype)  # under autocast they differ


class LeafNetworks(NamedTuple):
    first: Tensor  # [L, in, hidden]
    first_bias: Tensor  # [L, hidden]
    activation: Activation
    second: Tensor  # [L, hidden, out]
    second_bias: Tensor | None  # [L, out]

    def mixed(self, rows: Tensor, reach: Tensor) -> Tensor:
        """The sum of the networks' outputs on rows [B, in], weighted by reach [B, L]."""
        hidden = matmul(rows, self.first.transpose(0, 1).flatten(1)).unflatten(1, self.first_bias.shape)
        hidden = self.activation(_plus(hidden, self.first_bias))
        # Weighting the hidden units makes the sum over leaves part of one product, and no leaf's output is held.
        out = matmul((hidden * reach[..., None].to(hidden.dtype)).flatten(1), self.second.flatten(0, 1))
        return out if self.second_bias is None else out.addmm(reach, self.second_bias)

    def routed(self, rows: Tensor, leaf: Tensor) -> Tensor:
        """Each of rows [B, in] through the network that leaf [B] names."""
        copied = rows.shape[0] * self.first.shape[2] * (self.first.shape[1] + self.second.shape[2])
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()) and copied <= MOST_COPIED:
            hidden = _by_own_copy(rows, self.first, leaf)
            out = _by_own_copy(self._activated(hidden, leaf), self.second, leaf)
        else:
            part = ops.partition(leaf, self.first.shape[0])
            hidden = grouped_matmul(ops.sub_batch(rows, part), self.first, part.offsets)
            hidden = self._activated(hidden, leaf.index_select(0, part.order))
            out = ops.join_batch(grouped_matmul(hidden, self.second, part.offsets), part)
        return out if self.second_bias is None else _plus(out, self.second_bias.index_select(0, leaf))

    def _activated(self, hidden: Tensor, leaf: Tensor) -> Tensor:
        return self.activation(_plus(hidden, self.first_bias.index_select(0, leaf)))
