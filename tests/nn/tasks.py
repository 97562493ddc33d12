"""A task that no linear model solves."""

import torch
import torch.nn.functional as F


def accuracy_after_training(model, scale=1, shift=0):
    """Train on the sign of x0 * x1 among four features, and score fresh rows."""

    def draw(rows):
        x = torch.randn(rows, 4)
        return x * scale + shift, (x[:, 0] * x[:, 1] > 0).long()

    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(80):
        x, y = draw(128)
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    x, y = draw(500)
    return (model(x).argmax(-1) == y).float().mean()
