"""A level's networks while they share weights in training. Each can give the state of the `NodeMLPs` that equal it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.models.ndt_nodes import NodeMLPs
from neuroforest.nn import GroupedLinear

# A condition's units train as 2 tanh(z / 2 - 1.25) + 2, which is near 0 for most rows and then rises as a ReLU does.
# They learn the classes about as well as ReLUs, and far better than tanh(z).
_INNER_SCALE, _INNER_SHIFT, _OUTER_SCALE = 0.5, -1.25, 2.0

Affine = tuple[Tensor, Tensor]  # weight [groups, out, in] and bias [groups, out]


class PathLinear(nn.Module):
    """A node's weights are the root's, plus `scale` times those of each of the `levels` nodes on the way down to it."""

    def __init__(self, like: GroupedLinear, levels: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        sizes, weight = (like.in_features, like.out_features), like.weight
        self.levels: Any = nn.ModuleList(
            GroupedLinear(*sizes, groups=2**level, device=weight.device, dtype=weight.dtype)
            for level in range(levels + 1)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.levels[0].reset_parameters()
        for parameter in self.levels[1:].parameters():
            nn.init.zeros_(parameter)

    def summed(self) -> Affine:
        weight, bias = (self._along_paths(name) for name in ("weight", "bias"))
        return weight, bias

    def forward(self, rows: Tensor, part: ops.Partition) -> Tensor:
        weight, bias = self.summed()
        nodes_a_group = (len(part.offsets) - 1) // len(weight)
        return ops.grouped_linear(rows, weight, bias, part._replace(offsets=part.offsets[::nodes_a_group]))

    def _along_paths(self, name: str) -> Tensor:
        total, *below = (getattr(level, name) for level in self.levels)
        for own in below:
            total = torch.add(total[:, None], own.unflatten(0, (-1, 2)), alpha=self.scale).flatten(0, 1)
        return total


class SharedTargets(NodeMLPs):
    """The leaves' networks, shared along each path. A layer whose `own` is 0 is the same in all of them."""

    def __init__(self, like: NodeMLPs, depth: int, own: Sequence[float]) -> None:
        super().__init__(1, (), like.activation, like.dropout)
        self.layers.extend(
            PathLinear(layer, depth if pace else 0, pace / max(depth, 1)) for layer, pace in zip(like.layers, own)
        )

    def plain_layers(self) -> list[Affine]:
        return [layer.summed() for layer in self.layers]


class SharedConditions(nn.Module):
    """A level's conditions on common hidden layers. Maps rows to [B, 1 + classes]: the condition, then logits."""

    def __init__(self, like: NodeMLPs, classes: int) -> None:
        super().__init__()
        *hidden, self.sides = like.layers
        self.hidden: Any = nn.ModuleList(PathLinear(layer, 0, 0.0) for layer in hidden)
        factory = {"device": self.sides.weight.device, "dtype": self.sides.weight.dtype}
        self.classes = nn.Linear(self.sides.in_features, classes, **factory) if classes else None

    def forward(self, rows: Tensor, part: ops.Partition) -> Tensor:
        for layer in self.hidden:
            rows = _OUTER_SCALE * ((_INNER_SCALE * layer(rows, part) + _INNER_SHIFT).tanh() + 1)
        condition = self.sides(rows, part)
        return condition if self.classes is None else torch.cat([condition, self.classes(rows)], 1)

    def plain_layers(self) -> list[Affine]:
        layers = [*(layer.summed() for layer in self.hidden), (self.sides.weight, self.sides.bias)]
        for number in range(len(self.hidden)):
            weight, bias = layers[number]
            layers[number] = _INNER_SCALE * weight, _INNER_SCALE * bias + _INNER_SHIFT
            layers[number + 1] = taking_unscaled(layers[number + 1], _OUTER_SCALE, _OUTER_SCALE)
        return layers


def taking_unscaled(layer: Affine, scale: Tensor | float, offset: Tensor | float) -> Affine:
    """The layer that gives for x what `layer` gives for `scale * x + offset`."""
    weight, bias = layer
    return weight * scale, bias + (weight * offset).sum(-1)
