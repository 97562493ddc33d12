"""grouped_linear as one batched product, with no shape that depends on the data.

Each group is padded to whole tiles of a little over B / G rows. However the rows fall, 2G tiles hold them all.
"""

import torch
from torch import Tensor

from neuroforest.backends.tensors import wide_dtype


def grouped_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None, offsets: Tensor, autocast: torch.dtype | None
) -> Tensor:
    dtype = autocast or rows.dtype
    wide = wide_dtype(rows)
    count, groups = rows.shape[0], weight.shape[0]
    tiles, height = 2 * groups, count // groups + 1

    tiles_in_group = (offsets.diff() + height - 1) // height
    tile_ends = tiles_in_group.cumsum(0)
    group_of_tile = torch.searchsorted(tile_ends, torch.arange(tiles, device=rows.device), right=True)
    group_of_tile = group_of_tile.clamp(max=groups - 1)

    index = torch.arange(count, device=rows.device)
    group_of_row = torch.searchsorted(offsets.contiguous(), index, right=True) - 1
    padding_before = (tile_ends - tiles_in_group) * height - offsets[:-1]
    slots = index + padding_before.index_select(0, group_of_row)

    padded = rows.new_zeros((tiles * height, rows.shape[1]), dtype=wide).index_add(0, slots, rows.to(wide))
    out = padded.unflatten(0, (tiles, height)) @ weight.to(wide).index_select(0, group_of_tile).mT
    if bias is not None:
        out = out + bias.to(wide).index_select(0, group_of_tile)[:, None]
    return out.flatten(0, 1).index_select(0, slots).to(dtype)
