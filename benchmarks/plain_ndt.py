"""The Neural Decision Tree's default loss in plain PyTorch, with the paper's MNIST networks, in its two usual forms."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEATURES, CLASSES = 784, 10
CONDITION, TARGET = (FEATURES, 300, 1), (FEATURES, 300, 100, CLASSES)
BALANCE = 0.3


def _gain(counts: Tensor, rows: Tensor | int) -> Tensor:
    """From counts [..., sides, classes]."""

    def negative_entropy(n: Tensor) -> Tensor:
        return (n * ((n + 1e-3) / (n + 1e-3).sum(-1, keepdim=True)).log()).sum(-1)

    return (negative_entropy(counts).sum(-1) - BALANCE * negative_entropy(counts.sum(-1))) / rows


def _mlp(sizes: tuple[int, ...], activation: type[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())][:-1])


class Recursive(nn.Module):
    """One module per node; boolean masks split the batch."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.network = _mlp(CONDITION, nn.Tanh) if depth else _mlp(TARGET, nn.ReLU)
        self.branches = nn.ModuleList(Recursive(depth - 1) for _ in range(2 if depth else 0))

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        gains: list[Tensor] = []
        logits = self.visit(x, F.one_hot(labels, CLASSES).float(), gains)
        return F.cross_entropy(logits.float(), labels) - torch.stack(gains).sum()

    def visit(self, x: Tensor, one_hot: Tensor, gains: list[Tensor]) -> Tensor:
        if not self.branches:
            return self.network(x)
        condition = self.network(x)[:, 0].float()
        gains.append(_gain(torch.stack([condition, -condition]).sigmoid() @ one_hot, len(x)))
        logits = x.new_empty(len(x), CLASSES)
        for branch, mask in zip(self.branches, (condition > 0, condition <= 0)):
            if len(rows := x[mask]):
                logits[mask] = branch.visit(rows, one_hot[mask], gains)
        return logits


class _Batched(nn.Module):
    """`count` MLPs on every row: [B, in] gives [count, B, out]."""

    def __init__(self, count: int, sizes: tuple[int, ...], activation: type[nn.Module]) -> None:
        super().__init__()
        self.first = nn.Linear(sizes[0], count * sizes[1])
        self.weights = nn.ParameterList(torch.randn(count, i, o) / i**0.5 for i, o in pairwise(sizes[1:]))
        self.biases = nn.ParameterList(torch.zeros(count, 1, o) for o in sizes[2:])
        self.count, self.activation = count, activation()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x).unflatten(1, (self.count, -1)).transpose(0, 1)
        for weight, bias in zip(self.weights, self.biases):
            hidden = torch.baddbmm(bias, self.activation(hidden), weight)
        return hidden


class EveryNode(nn.Module):
    """Runs every network on every row and then picks, so it never waits for the device."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.conditions = _Batched(2**depth - 1, CONDITION, nn.Tanh)
        self.targets = _Batched(2**depth, TARGET, nn.ReLU)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        conditions = self.conditions(x)[..., 0].float()
        node, reached = torch.zeros_like(labels)[None], torch.zeros_like(conditions)
        for _ in range(self.depth):
            reached.scatter_(0, node, 1.0)
            node = 2 * node + 1 + (conditions.gather(0, node) <= 0)
        logits = self.targets(x).take_along_dim((node - len(conditions))[..., None], 0)[0]
        one_hot = (labels[:, None] == torch.arange(CLASSES, device=x.device)).float()
        sides = torch.stack([conditions, -conditions], 1).sigmoid() * reached[:, None]
        return F.cross_entropy(logits.float(), labels) - _gain(sides @ one_hot, reached.sum(1).clamp(min=1)).sum()
