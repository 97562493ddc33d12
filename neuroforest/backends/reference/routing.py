"""Moving rows, by the definitions. Shapes are in neuroforest.backends.arguments.

Indices go through index_add and gather, which refuse a negative one where plain indexing would wrap.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def partition(groups: Tensor, count: int) -> Tensor:
    sizes = groups.new_zeros(count).index_add(0, groups, torch.ones_like(groups))
    order = groups.argsort(stable=True)
    return torch.cat([order, order.argsort(), F.pad(sizes.cumsum(0), (1, 0))])


def permute_rows(rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    return rows.index_select(0, order)


def allocate_batch(x: Tensor, links: Tensor) -> Tensor:
    after_zeros = F.pad(x, (0, 0, 1, 0))
    return after_zeros.gather(1, (links + 1)[..., None].expand(-1, -1, x.shape[2]))
