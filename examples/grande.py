"""A GRANDE-style model from `ops.forest`: hard splits on one feature each, and trees weighted row by row."""

import torch
import torch.nn.functional as F
from _digits import accuracy, fit, split_rows, x, y
from torch import Tensor, nn

from neuroforest import ops


class Grande(nn.Module):
    def __init__(self, features: int, classes: int, trees: int, depth: int) -> None:
        super().__init__()
        self.feature_scores = nn.Parameter(0.05 * torch.randn(trees, 2**depth - 1, features))
        self.thresholds = nn.Parameter(0.05 * torch.randn(trees, 2**depth - 1, features))
        # The extra channel scores the tree, for the rows that reach that leaf.
        self.leaves = nn.Parameter(0.05 * torch.randn(trees, 2**depth, classes + 1))

    def forward(self, x: Tensor) -> Tensor:
        # One feature per node in the forward pass, and the softmax's gradient in the backward pass.
        soft = self.feature_scores.softmax(-1)
        choice = F.one_hot(soft.argmax(-1), soft.shape[-1]) + (soft - soft.detach())
        bias = -(choice * self.thresholds).sum(-1)
        out = ops.forest(x, choice, bias, self.leaves, gate="hard_softsign", per_tree=True)
        return (out[..., :-1] * out[..., -1:].softmax(-2)).sum(-2)


train, test = split_rows()

model = Grande(64, 10, trees=32, depth=4)
splits = [model.feature_scores, model.thresholds]
optimizer = torch.optim.Adam([{"params": splits, "lr": 0.01}, {"params": model.leaves, "lr": 0.1}])
fit(model, optimizer, train, epochs=8)
print(f"accuracy {accuracy(model(x[test]), y[test]):.3f}")
