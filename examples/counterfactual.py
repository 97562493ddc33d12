"""A small change to a row that flips a boosted model's prediction, found by gradient descent on its softened trees."""

import copy

import torch
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from neuroforest import nn

data = load_breast_cancer()
x, names = torch.tensor(data.data), data.feature_names
fitted = HistGradientBoostingClassifier(max_iter=40, max_depth=3).fit(data.data[1:], data.target[1:])
hard = nn.AxisForest.from_ensemble(fitted, dtype=torch.float64).requires_grad_(False)

# A change is counted in standard deviations, and its size is their sum. The row was left out of the fit.
row, deviation = x[0], x.std(0)
side = hard(row).sign()


def changed(change: Tensor) -> Tensor:
    return (row + change * deviation).clamp(x.amin(0), x.amax(0))


def flips(change: Tensor) -> Tensor:
    return (side * hard(changed(change)))[..., 0] < 0


# Searches run side by side, each with its own price for size. The soft trees show the way, and the hard ones judge.
prices = torch.logspace(-2.5, 0, 16, dtype=torch.float64)
changes = torch.zeros(len(prices), len(row), dtype=torch.float64, requires_grad=True)
optimizer, flipping = torch.optim.Adam([changes], lr=0.05), []
for width in (0.3, 0.1, 0.03):  # wide splits are felt from afar, and narrow ones are nearer the truth
    soft = copy.deepcopy(hard).soften(x, width)
    for _ in range(80):
        optimizer.zero_grad()
        ((side * soft(changed(changes)) + 1).relu().sum() + prices @ changes.abs().sum(1)).backward()
        optimizer.step()
        flipping.append(changes.detach()[flips(changes)])
found = torch.cat(flipping)
best = found[found.abs().sum(1).argsort()[:32]]

# Hard trees are flat between thresholds, so each column can then be drawn back for as long as the flip holds.
shares = torch.linspace(0, 1, 101, dtype=torch.float64)
for column in best.abs().mean(0).argsort():
    trials = best[:, None].repeat(1, len(shares), 1)
    trials[..., column] *= shares
    best[:, column] *= shares[flips(trials).int().argmax(1)]
change = best[best.abs().sum(1).argmin()]

new_row = changed(change)
before, after = data.target_names[fitted.predict(torch.stack([row, new_row]).numpy())]
assert before != after
print(f"from {before} to {after}, by {change.abs().sum():.2f} standard deviations in all:")
for column in change.nonzero()[:, 0]:
    print(f"  {names[column]}: {row[column]:.4g} -> {new_row[column]:.4g}")
