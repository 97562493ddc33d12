"""NODE: layers of oblivious trees, each fed the input and the outputs of all the trees before it."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn

from neuroforest.nn import ObliviousForest, initialize_forests


class Node(nn.Module):
    def __init__(self, features: int, classes: int, layers: int, trees: int, depth: int) -> None:
        super().__init__()
        widths = [features + layer * trees * classes for layer in range(layers)]
        self.layers = nn.ModuleList(ObliviousForest(width, classes, trees=trees, depth=depth) for width in widths)

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for layer in self.layers:
            outputs.append(layer(x, per_tree=True))  # [rows, trees, classes]
            x = torch.cat([x, outputs[-1].flatten(1)], 1)
        return torch.cat(outputs, 1).mean(1)


torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels, dtype=torch.float32) / 8 - 0.6, torch.tensor(labels)
train, test = torch.randperm(len(x)).split([1400, len(x) - 1400])

model = Node(64, 10, layers=2, trees=16, depth=4)
initialize_forests(model, x[train])

optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(6):
    for batch in train[torch.randperm(len(train))].split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()

with torch.no_grad():
    print(f"accuracy {(model(x[test]).argmax(-1) == y[test]).float().mean():.3f}")
