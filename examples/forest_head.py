"""A forest in place of a network's last linear layer, trained on 8 x 8 digits."""

import torch
from _digits import accuracy, fit, split_rows, x, y
from torch import nn

from neuroforest.nn import NeuralForest

train, test = split_rows()

model = nn.Sequential(
    nn.Unflatten(1, (1, 8, 8)),
    nn.Conv2d(1, 8, 3),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.Flatten(),
    NeuralForest(8 * 6 * 6, 10, trees=16, depth=4, leaves="logit"),
)

optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
fit(model, optimizer, train, epochs=5)
print(f"accuracy {accuracy(model(x[test]), y[test]):.3f}")
