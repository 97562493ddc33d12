"""A LightGBM model tuned together with the embedding before it, on 8 x 8 digits."""

import torch
import torch.nn.functional as F
from lightgbm import LGBMClassifier
from sklearn.datasets import load_digits

from neuroforest import nn

torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels, dtype=torch.float32) / 16, torch.tensor(labels)
train, test = torch.randperm(len(x)).split([1400, len(x) - 1400])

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
    accuracy = (scores.argmax(-1) == y[test]).float().mean()
    print(f"{stage}: accuracy {accuracy:.3f}, log-loss {F.cross_entropy(scores, y[test]):.3f}")


report("as LightGBM grew it")
forest.soften(embedded[train], width=0.05)  # hard splits would pass no gradient to the embedding
report("softened")

optimizer = torch.optim.Adam([{"params": forest.parameters(), "lr": 0.02}, {"params": embedding.parameters()}], 0.003)
for _ in range(15):
    for batch in train[torch.randperm(len(train))].split(100):
        optimizer.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
report("tuned with the embedding")
