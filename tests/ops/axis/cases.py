"""Random axis-aligned forests, and their output by recursion."""

import math
from dataclasses import dataclass

import torch

from neuroforest import ops
from neuroforest.backends.checking.samples import Draw, random_trees


@dataclass
class Forest:
    feature: torch.Tensor
    children: torch.Tensor
    roots: torch.Tensor
    gap_left: torch.Tensor
    categories: dict
    columns: torch.Tensor

    def packed(self):
        return ops.axis_trees(**vars(self))

    def by_recursion(self, x, threshold, sharpness, leaves):
        def value(node):
            if node < 0:
                return leaves[~node].expand(len(x), -1)
            column, (left, right) = x[:, self.feature[node]], map(value, self.children[node].tolist())
            if node in self.categories:
                goes_left = torch.isin(column.floor(), torch.tensor(self.categories[node]))
            else:
                goes_left = column <= threshold[node]
            share = torch.where(column.isnan(), bool(self.gap_left[node]), goes_left).to(x.dtype)
            if (
                sharpness is not None
                and node not in self.categories
                and math.isfinite((sharpness + threshold)[node].item())
            ):
                known = column.isfinite()
                share = share.masked_scatter(known, torch.sigmoid(sharpness[node] * (threshold[node] - column[known])))
            return share[:, None] * left + (1 - share[:, None]) * right

        last = int(self.columns.max())
        pads = [(column, last - column) for column in self.columns.tolist()]
        return sum(torch.nn.functional.pad(value(root), pad) for root, pad in zip(self.roots.tolist(), pads))


def random_case(rows=37, features=5, trees=4, splits=30, depth=9, width=2, columns=3, plain=False, seed=0):
    """A forest in no order, and its x, threshold, sharpness and leaves, which are exact in 16 bits."""
    draw = Draw(seed, fine=False)
    children, roots = random_trees(draw, trees, splits, depth)
    count = len(children)
    categorical = () if plain else range(2, count, 5)
    forest = Forest(
        draw.integers(0, features, count),
        children,
        roots,
        draw.integers(0, 2, count).bool(),
        {split: [*draw.integers(0, 3, 2).tolist(), 31, 32 + split % 2, 64] for split in categorical},
        draw.integers(0, columns, trees),
    )
    x = draw.integers(-16, 17, rows, features) / 8
    threshold, sharpness = draw.integers(-8, 9, count) / 8, draw.integers(2, 12, count) / 4
    if not plain:
        odd = torch.tensor([math.nan, math.nan, math.inf, -math.inf, 31.5, 32, 33, 64, 96, 4096])
        picks = draw.integers(0, 5 * len(odd), rows, features - 1)
        x[:, 1:] = torch.where(picks < len(odd), odd[picks % len(odd)], x[:, 1:])
        sharpness[3::7], threshold[4::13], threshold[5::17] = math.inf, math.inf, -math.inf
    return forest, [x, threshold, sharpness, draw.normal(count + trees, width)]


def step(call, values, dtype=torch.float64, device="cpu"):
    """The output and every gradient, with zeros where there is none."""
    inputs = [value if value is None else value.to(device, dtype).requires_grad_() for value in values]
    out = call(*inputs)
    grad = Draw(1, fine=False).normal(*out.shape).to(out)
    wanted = [value for value in inputs if value is not None]
    return [out.detach(), *torch.autograd.grad(out, wanted, grad, materialize_grads=True)]


def op_of(forest, device="cpu"):
    trees = forest.packed().to(device)
    return lambda x, *parameters: ops.axis_forest(x, trees, *parameters)
