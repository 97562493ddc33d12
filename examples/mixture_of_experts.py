"""A mixture-of-experts layer on the routing ops, trained on 8 x 8 digits. No row is dropped and no expert padded."""

import torch
import torch.nn.functional as F
from _digits import accuracy, fit, split_rows, x, y
from torch import Tensor, nn

from neuroforest import ops
from neuroforest.nn import GroupedLinear


class MixtureOfExperts(nn.Module):
    """Each row goes through the `chosen` experts that the router scores highest."""

    def __init__(self, width: int, hidden: int, experts: int, chosen: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, experts)
        self.up = GroupedLinear(width, hidden, groups=experts)
        self.down = GroupedLinear(hidden, width, groups=experts)
        self.chosen = chosen

    def forward(self, x: Tensor) -> Tensor:
        scores, experts = self.router(x).topk(self.chosen)
        part = ops.partition(experts.flatten(), self.router.out_features)  # sorts the (row, expert) pairs
        rows = ops.allocate_batch(x, part.order // self.chosen)  # each pair's row; with one expert, sub_batch
        rows = self.down(F.gelu(self.up(rows, part)), part)
        answers = ops.join_batch(rows, part).unflatten(0, experts.shape)
        return x + (answers * scores.softmax(-1)[..., None]).sum(1)


train, test = split_rows()

model = nn.Sequential(nn.Linear(64, 32), MixtureOfExperts(32, 64, experts=8, chosen=2), nn.Linear(32, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
fit(model, optimizer, train, epochs=8, batch_size=100)
print(f"accuracy {accuracy(model(x[test]), y[test]):.3f}")
