"""ODST, the layer of NODE, as pytorch-tabular and DeepTab have it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from neuroforest import ops
from neuroforest.nn.frozen import cached
from neuroforest.nn.oblivious import SELECTIONS
from neuroforest.ops.products import matmul
from neuroforest.peers.base import Accelerated, Call, Peer, depth_obstacle, package_of
from neuroforest.peers.rehearsal import DTYPE, ROWS, made_up

PACKAGES = ("pytorch_tabular", "deeptab")
GATES = {"sparsemoid": "sparsemoid", "Entmoid15": "entmoid15"}
REHEARSED_TREES = 3


def _known_name(function: Any) -> str:
    """The name of one of the peers' own functions, or of the autograd Function that it applies."""
    owner = getattr(function, "__self__", function)
    return getattr(owner, "__name__", "") if package_of(owner) in (*PACKAGES, "entmax") else ""


def _root_first(response: Tensor, depth: int) -> Tensor:
    """[T, C, L] gives our leaves [T, L, C]. Their level d is bit d of a leaf's number, and our root is the top bit."""
    trees, outputs, count = response.shape
    places = torch.arange(outputs * count, device=response.device).view(outputs, *[2] * depth)
    order = places.permute([depth - axis for axis in range(depth + 1)]).flatten()
    return response.flatten(1).gather(1, order.expand(trees, -1)).view(trees, count, outputs)


def _path_products(sides: Tensor) -> Tensor:
    """[B, T, D, 2] gives [B, T, 2**D]."""
    products = sides.new_ones(*sides.shape[:2], 1)
    for level in sides.unbind(2):
        products = (products[..., None] * level[:, :, None]).flatten(2)
    return products


def _through_any_gate(logits: Tensor, leaves: Tensor, gate: Any) -> Tensor:
    """Its sides may be negative, or not sum to one, which no kernel takes. Halving the depth keeps the products few."""
    sides = gate(torch.stack([-logits, logits], -1)).flip(-1)
    upper, lower = map(_path_products, sides.tensor_split(2, dim=2))
    below = torch.einsum("btu,tuvc->btvc", upper, leaves.unflatten(1, (upper.shape[2], lower.shape[2])))
    return (below * lower[..., None]).sum(2)


class AcceleratedODST(Accelerated):
    def forward(self: Any, input: Any = None, *, x: Any = None) -> Tensor:
        """pytorch-tabular calls the argument `input`, and DeepTab `x`."""
        x = input if x is None else x
        if x.dim() < 2:
            return super().forward(x)  # type: ignore[misc]  # for the peer's own error
        if select := SELECTIONS.get(_known_name(self.choice_function)):
            choice = cached(self, "choice", select, self.feature_selection_logits, 0)
        else:
            choice = self.choice_function(self.feature_selection_logits, dim=0)
        values = matmul(x.flatten(0, -2), choice.flatten(1)).unflatten(1, choice.shape[1:])
        logits = (values - self.feature_thresholds) * (-self.log_temperatures).exp()
        leaves = _root_first(self.response, logits.shape[-1])
        if gate := "sigmoid" if self.bin_function is torch.sigmoid else GATES.get(_known_name(self.bin_function)):
            out = ops.oblivious_forest(logits, leaves, gate=gate, per_tree=True)
        else:
            out = _through_any_gate(logits, leaves, self.bin_function)
        out = out.to(values.dtype)  # under autocast the peers return its dtype
        # With several batch axes the peers flatten the trees, whatever flatten_output says.
        return out.flatten(1).unflatten(0, x.shape[:-1]) if self.flatten_output or x.dim() > 2 else out


def _rehearse(layer: Any) -> Iterator[Call]:
    features, trees, depth = layer.feature_selection_logits.shape
    layer.num_trees = trees = min(trees, REHEARSED_TREES)
    layer.feature_selection_logits = made_up(features, trees, depth)
    layer.feature_thresholds, layer.log_temperatures = made_up(trees, depth), made_up(trees, depth)
    layer.response = made_up(trees, *layer.response.shape[1:])
    yield Call(True, torch.randn(ROWS, features, dtype=DTYPE), {})
    batch = (2, ROWS) if layer.flatten_output else (ROWS,)  # otherwise the peers fail on a second batch axis
    yield Call(False, torch.randn(*batch, features, dtype=DTYPE), {})


ODST = Peer(
    "ODST",
    packages=PACKAGES,
    attributes=("feature_selection_logits", "feature_thresholds", "log_temperatures", "response", "bin_function"),
    methods=AcceleratedODST,
    replaces=("forward",),
    obstacle=lambda layer: depth_obstacle(layer.depth),
    rehearse=_rehearse,
)
