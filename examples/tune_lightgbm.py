"""A LightGBM model tuned together with the embedding before it, on 8 x 8 digits."""

import torch
import torch.nn.functional as F
from _digits import accuracy, fit, split_rows, x, y
from lightgbm import LGBMClassifier

from neuroforest import nn

train, test = split_rows()

# The embedding starts as the eight principal components, and the trees are grown on those.
embedding = torch.nn.Linear(64, 8, bias=False)
with torch.no_grad():
    embedding.weight.copy_(torch.linalg.svd(x[train] - x[train].mean(0), full_matrices=False).Vh[:8])
    embedded = embedding(x)
booster = LGBMClassifier(n_estimators=20, num_leaves=8, learning_rate=0.2, n_jobs=1, verbose=-1)
booster.fit(embedded[train].numpy(), y[train].numpy())

forest = nn.AxisForest.from_ensemble(booster)
model = torch.nn.Sequential(embedding, forest)


@torch.no_grad()
def report(stage: str) -> None:
    scores = model(x[test])
    print(f"{stage}: accuracy {accuracy(scores, y[test]):.3f}, log-loss {F.cross_entropy(scores, y[test]):.3f}")


report("as LightGBM grew it")
forest.soften(embedded[train], width=0.05)  # hard splits would pass no gradient to the embedding
report("softened")

optimizer = torch.optim.Adam([{"params": forest.parameters(), "lr": 0.02}, {"params": embedding.parameters()}], 0.003)
fit(model, optimizer, train, epochs=15, batch_size=100)
report("tuned with the embedding")
