"""fastfeedforward's FFF. Its gate is the probability of going right, and its results are always fp32."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.backends.shapes import depth_of
from neuroforest.nn.leaf_networks import LeafNetworks
from neuroforest.peers.base import Accelerated, Call, Peer, depth_obstacle
from neuroforest.peers.rehearsal import made_up, made_up_rows

SMALLEST_PROBABILITY = 1e-6  # in its entropies
CERTAIN = 1e4  # a logit whose sigmoid is exactly 1


def _as_rows(layer: Any, x: Tensor) -> Tensor:
    if x.dim() == 0 or x.shape[-1] != layer.input_width:
        raise ValueError(f"x must have shape [..., input_width] = [..., {layer.input_width}], got {list(x.shape)}")
    return x.reshape(-1, layer.input_width)


def _leaked(logits: Tensor, leak: float) -> Tensor:
    """Swaps the sides of that share of the decisions. The peer draws them a level at a time."""
    rows, nodes = logits.shape
    draws = [logits.new_empty(rows, 2**level).uniform_() for level in range(depth_of(nodes + 1))]
    return torch.where(torch.cat(draws, 1) < leak, -logits, logits)


def _sides(logits: Tensor) -> Tensor:
    """[B, nodes, 2]: left and right, rounded as the peer's are."""
    right = logits.sigmoid()
    return torch.stack([1 - right, right], -1)


def _entropies(logits: Tensor) -> Tensor:
    sides = _sides(logits).clamp(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    return -(sides * sides.log()).sum(-1).float().mean(0)


@torch.no_grad()
def _count_usage(layer: Any, logits: Tensor, reach: Tensor) -> None:
    """A node is credited with its parent's gate, whether or not the row reached that parent."""
    entered = _sides(logits[:, : logits.shape[1] // 2]).flatten(1)
    if layer.usage_mode == "hard":
        entered, reach = entered.round(), reach.round()
    layer.node_usage += F.pad(entered, (1, 0), value=1).sum(0)
    layer.leaf_usage += reach.sum(0)


class AcceleratedFFF(Accelerated):
    def training_forward(
        self: Any, x: Tensor, return_entropies: bool = False, use_hard_decisions: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        rows = _as_rows(self, x)
        logits = F.linear(rows, self.node_weights, self.node_biases.squeeze(1))
        if self.region_leak > 0 and self.training:
            logits = _leaked(logits, self.region_leak)
        entropies = _entropies(logits) if return_entropies else None
        if use_hard_decisions or self.train_hardened:
            logits = (2 * logits.sigmoid().round() - 1) * CERTAIN  # the splits get zeros as gradients, not None
        reach = ops.leaf_reach(-logits[:, None]).squeeze(1)
        if self.usage_mode != "none":
            _count_usage(self, logits, reach)

        def activation(hidden: Tensor) -> Tensor:
            return self.leaf_dropout(self.activation(hidden))

        out = LeafNetworks(self.w1s, self.b1s, activation, self.w2s, self.b2s).mixed(rows, reach)
        out = out.float().view(*x.shape[:-1], self.output_width)
        return out if entropies is None else (out, entropies)

    def eval_forward(self: Any, x: Tensor) -> Tensor:
        rows = _as_rows(self, x)
        leaf = ops.leaf_index(-rows, self.node_weights[None], -self.node_biases.T)
        # The peer leaves out its last bias here, and a model was validated that way.
        out = LeafNetworks(self.w1s, self.b1s, self.activation, self.w2s, None).routed(rows, leaf.squeeze(1))
        return out.float().view(*x.shape[:-1], self.output_width)


PARAMETERS = ("node_weights", "node_biases", "w1s", "b1s", "w2s", "b2s")
COUNTERS = ("node_usage", "leaf_usage")
REHEARSED_DEPTH = 3  # the peer's backward takes time in the square of its leaves


def _rehearse(layer: Any) -> Iterator[Call]:
    depth = min(int(layer.depth), REHEARSED_DEPTH)
    layer.depth = nn.Parameter(torch.tensor(depth), False) if isinstance(layer.depth, Tensor) else depth
    layer.n_leaves, layer.n_nodes = 2**depth, 2**depth - 1
    for name in PARAMETERS + (COUNTERS if layer.usage_mode != "none" else ()):
        count = layer.n_nodes if name.startswith("node") else layer.n_leaves
        setattr(layer, name, made_up(count, *getattr(layer, name).shape[1:]).requires_grad_(name in PARAMETERS))
    x = made_up_rows(layer.input_width)
    yield from (Call(True, x, {"return_entropies": True}), Call(False, x, {}))


FFF = Peer(
    "FFF",
    packages=("fastfeedforward",),
    attributes=PARAMETERS,
    methods=AcceleratedFFF,
    replaces=("training_forward", "eval_forward"),
    obstacle=lambda layer: depth_obstacle(int(layer.depth)),
    rehearse=_rehearse,
)
