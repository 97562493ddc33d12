"""NODE: layers of oblivious trees, each fed the input and the outputs of all the trees before it."""

import torch
from _digits import accuracy, fit, split_rows, x, y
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


train, test = split_rows()

model = Node(64, 10, layers=2, trees=16, depth=4)
initialize_forests(model, x[train])

optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
fit(model, optimizer, train, epochs=6)
print(f"accuracy {accuracy(model(x[test]), y[test]):.3f}")
