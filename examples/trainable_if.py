"""An `if` whose condition is learnt, between two unlike networks, trained on 8 x 8 digits."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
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


torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels, dtype=torch.float32) / 8 - 0.6, torch.tensor(labels)
train, test = torch.randperm(len(x)).split([1400, len(x) - 1400])

model = If(
    condition=nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 1)),
    then=nn.Linear(64, 10),
    otherwise=nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(12):
    for batch in train[torch.randperm(len(train))].split(100):
        logits, condition = model(x[batch])
        # A comparison has no gradient. The condition learns instead to separate the classes.
        sides = torch.stack([condition, -condition], -1).sigmoid()
        root = torch.zeros_like(batch)
        gain = ops.information_gain(sides, y[batch], root, count=1, classes=10, balance=0.3)
        optimizer.zero_grad()
        (F.cross_entropy(logits, y[batch]) - gain.sum()).backward()
        optimizer.step()

with torch.no_grad():
    logits, condition = model(x[test])
    print(f"accuracy {(logits.argmax(-1) == y[test]).float().mean():.3f}")
    print("mostly true:", [digit for digit in range(10) if condition[y[test] == digit].median() > 0])
