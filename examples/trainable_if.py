"""An `if` whose condition is learnt, between two unlike networks, trained on 8 x 8 digits."""

import torch
import torch.nn.functional as F
from _digits import accuracy, fit, split_rows, x, y
from torch import Tensor, nn

from neuroforest import ops


class If(nn.Module):
    """then(row) if condition(row) > 0 else otherwise(row). Each branch runs on its own rows only."""

    def __init__(self, condition: nn.Module, then: nn.Module, otherwise: nn.Module) -> None:
        super().__init__()
        self.condition, self.then, self.otherwise = condition, then, otherwise

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        condition = self.condition(x).squeeze(1)
        part = ops.partition(condition <= 0, 2)
        true_rows, false_rows = ops.sub_batch(x, part).split(part.offsets.diff().tolist())
        rows = torch.cat([self.then(true_rows), self.otherwise(false_rows)])
        return ops.join_batch(rows, part), condition


def loss(output: tuple[Tensor, Tensor], labels: Tensor) -> Tensor:
    """A comparison has no gradient. The condition learns instead to separate the classes."""
    logits, condition = output
    sides = torch.stack([condition, -condition], -1).sigmoid()
    root = torch.zeros_like(labels)
    gain = ops.information_gain(sides, labels, root, count=1, classes=10, balance=0.3)
    return F.cross_entropy(logits, labels) - gain.sum()


train, test = split_rows()

model = If(
    condition=nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 1)),
    then=nn.Linear(64, 10),
    otherwise=nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
fit(model, optimizer, train, epochs=12, batch_size=100, loss=loss)

logits, condition = model(x[test])
print(f"accuracy {accuracy(logits, y[test]):.3f}")
print("mostly true:", [digit for digit in range(10) if condition[y[test] == digit].median() > 0])
