"""What one-path inference does to a forest's accuracy on 8 x 8 digits."""

import argparse
from collections import defaultdict

import torch
from _digits import accuracy, fit, split_rows, x, y
from torch import Tensor

from neuroforest.nn import NeuralForest, one_path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gates", nargs="+", default=["sigmoid"], help="the gates to train with")
parser.add_argument("--trees", type=int, default=16)
parser.add_argument("--depth", type=int, default=4)
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--runs", type=int, default=1, help="each run draws new held-out rows")
options = parser.parse_args()


def trained(gate: str, rows: Tensor) -> NeuralForest:
    forest = NeuralForest(64, 10, trees=options.trees, depth=options.depth, leaves="logit", gate=gate)
    forest.initialize_from(x[rows])
    fit(forest, torch.optim.Adam(forest.parameters(), lr=0.02), rows, options.epochs)
    return forest


scores = defaultdict(list)
for gate in options.gates:
    for seed in range(options.runs):
        train, test = split_rows(seed)
        forest = trained(gate, train)
        for name, model in [("as trained", forest), ("one path", one_path(forest))]:
            scores[gate, name].append(accuracy(model(x[test]), y[test]))

for (gate, name), runs in scores.items():
    deviation, mean = torch.std_mean(torch.stack(runs), correction=0)
    print(f"{gate:14}{name:11} accuracy {mean:.3f} +- {deviation:.3f}")
