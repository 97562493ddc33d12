"""`axis_forest` by its definition. The tables are those of neuroforest.backends.axis_trees."""

import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.backends.axis_trees import WORD_BITS
from neuroforest.backends.shapes import output_dtype
from neuroforest.backends.tensors import wide_dtype


def _is_listed(values: Tensor, offset: Tensor, categories: Tensor) -> Tensor:
    words, offset = categories.long(), offset.clamp(min=0)
    inside = (values >= 0) & (values < words[offset] * WORD_BITS)
    category = torch.where(inside, values, 0).long()
    word = words[torch.where(inside, offset + 1 + category // WORD_BITS, 0)]
    powers = 2 ** torch.arange(WORD_BITS, device=values.device)
    return inside & (word // powers[category % WORD_BITS] % 2 == 1)


def _sides(x: Tensor, threshold: Tensor, sharpness: Tensor | None, splits: Tensor, categories: Tensor) -> Tensor:
    """[B, N, 2]: the shares of each row that go left and right."""
    feature, _, _, _, gap_left, offset = splits.unbind(1)
    values = x.index_select(1, feature)
    goes_left = values <= threshold
    if categories.shape[0]:
        # ONNX Runtime has no `where` for booleans.
        goes_left = ((offset >= 0) & _is_listed(values, offset, categories)) | ((offset < 0) & goes_left)
    goes_left = goes_left | (values.isnan() & (gap_left > 0))
    hard = torch.stack([goes_left, ~goes_left], -1)
    if sharpness is None:
        return hard.to(x.dtype)
    is_soft = values.isfinite() & ~(threshold.isinf() | (sharpness == torch.inf) | (offset >= 0))
    # Each factor is masked, since a zero gradient times infinity would be NaN.
    logits = torch.where(is_soft, sharpness, 0) * torch.where(is_soft, threshold - values, 0)
    return torch.where(is_soft[..., None], torch.stack([logits, -logits], -1).sigmoid(), hard.to(x.dtype))


def _leaf_reach(sides: Tensor, children: Tensor, leaves: int, depth: int) -> Tensor:
    """Each round doubles the length of path that a node's product covers.

    The nodes are the splits, then one that stands above every root, and then the leaves.
    """
    count, device = children.shape[0], children.device
    child = torch.where(children >= 0, children, count - children).flatten()
    edge = torch.full((count + 1 + leaves,), 2 * count, device=device)
    edge = edge.scatter(0, child, torch.arange(2 * count, device=device))
    reach, above = F.pad(sides.flatten(1), (0, 1), value=1.0).index_select(1, edge), edge // 2
    length = 1
    while length < depth:
        reach, above, length = reach * reach.index_select(1, above), above[above], 2 * length
    return reach[:, count + 1 :]


def tree_of_leaves(spans: Tensor, leaves: int) -> tuple[Tensor, Tensor]:
    """Each leaf's tree, and each tree's first leaf."""
    first = spans[:, 0] + torch.arange(spans.shape[0], device=spans.device)
    return first.new_zeros(leaves).scatter(0, first, torch.ones_like(first)).cumsum(0) - 1, first


def axis_forest(
    x: Tensor,
    threshold: Tensor,
    sharpness: Tensor | None,
    leaves: Tensor,
    splits: Tensor,
    spans: Tensor,
    categories: Tensor,
    depth: int,
    last_column: int,
    autocast: torch.dtype | None,
) -> Tensor:
    wide, splits, (count, width) = wide_dtype(x), splits.long(), leaves.shape
    sides = _sides(
        x.to(wide), threshold.to(wide), None if sharpness is None else sharpness.to(wide), splits, categories
    )
    reach = _leaf_reach(sides, splits[:, 1:3], count, depth)
    if width > 1 and not last_column:
        return (reach @ leaves.to(wide)).to(output_dtype(x, autocast))
    column = spans[:, 2].long()[tree_of_leaves(spans, count)[0], None] + torch.arange(width, device=x.device)
    terms = (reach[..., None] * leaves.to(wide)).flatten(1)
    out = terms.new_zeros((x.shape[0], last_column + width)).scatter_add(1, column.flatten().expand_as(terms), terms)
    return out.to(output_dtype(x, autocast))
