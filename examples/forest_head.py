"""A forest in place of a network's last linear layer, trained on 8 x 8 digits."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

from neuroforest.nn import NeuralForest

torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels, dtype=torch.float32) / 8 - 0.6, torch.tensor(labels)
train, test = torch.randperm(len(x)).split([1400, len(x) - 1400])

model = nn.Sequential(
    nn.Unflatten(1, (1, 8, 8)),
    nn.Conv2d(1, 8, 3),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.Flatten(),
    NeuralForest(8 * 6 * 6, 10, trees=16, depth=4, leaves="logit"),
)

optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(5):
    for batch in train[torch.randperm(len(train))].split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()

with torch.no_grad():
    print(f"accuracy {(model.eval()(x[test]).argmax(-1) == y[test]).float().mean():.3f}")
