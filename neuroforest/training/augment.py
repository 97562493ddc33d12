"""Random flips and shifts of images and signals, and a test of whether the labels survive them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.training.data import Rows

_SAMPLE_ROWS = 2000
_SIDE_PER_PIXEL_SHIFTED = 14  # images of 28 or 32 pixels move by up to 2, and tiny ones not at all


def augmented(x: Tensor, *, flip: bool, shift: bool) -> Tensor:
    x = flip_at_random(x) if flip else x
    return shift_at_random(x) if shift else x


def flip_at_random(x: Tensor) -> Tensor:
    """Mirror half of the images [B, C, H, W], or negate half of the signals [B, C, L]."""
    chosen = torch.rand(len(x), *[1] * (x.dim() - 1), device=x.device) < 0.5
    return torch.where(chosen, _flipped(x), x)


def shift_at_random(x: Tensor) -> Tensor:
    """Move each image by a few pixels, filling with zeros, or roll each signal by any amount."""
    if x.dim() == 3:
        return _rolled(x, torch.randint(x.shape[-1], (len(x),), device=x.device))
    height, width = x.shape[2:]
    across, down = width // _SIDE_PER_PIXEL_SHIFTED, height // _SIDE_PER_PIXEL_SHIFTED
    left, top = (torch.randint(2 * most + 1, (len(x),), device=x.device) for most in (across, down))
    windows = F.pad(x, (across, across, down, down)).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(x), device=x.device), :, top, left]


def labels_survive_flips(rows: Rows) -> bool:
    """False for data such as the letters b and d, where one class's mirror image passes for another."""
    sample = _sample(rows)
    distances = _distances(sample.x, sample.x)
    with_flips = torch.minimum(distances, _distances(sample.x, _flipped(sample.x)))
    return _neighbours_still_agree(sample.y, distances, with_flips, may_lose=0)


def labels_survive_rolls(rows: Rows) -> bool:
    """False for signals such as spectra, where the class lies in the position of a feature."""
    sample = _sample(rows)
    steps = torch.randint(sample.x.shape[-1], (len(sample),), generator=torch.Generator().manual_seed(0))
    rolled = _distances(_rolled(sample.x, steps.to(sample.device)), sample.x)
    # Rolling leaves a seam in the signal, which costs a neighbour search something even where it is harmless.
    return _neighbours_still_agree(sample.y, _distances(sample.x, sample.x), rolled, may_lose=0.5)


def _flipped(x: Tensor) -> Tensor:
    return x.flip(-1) if x.dim() == 4 else -x


def _rolled(x: Tensor, steps: Tensor) -> Tensor:
    index = (steps[:, None, None] + torch.arange(x.shape[-1], device=x.device)) % x.shape[-1]
    return x.gather(-1, index.expand(x.shape))


def _sample(rows: Rows) -> Rows:
    return rows.batch(torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_SAMPLE_ROWS])


def _distances(x: Tensor, others: Tensor) -> Tensor:
    """No row may be its own neighbour."""
    return torch.cdist(x.flatten(1), others.flatten(1)).fill_diagonal_(math.inf)


def _neighbours_still_agree(y: Tensor, before: Tensor, after: Tensor, may_lose: float) -> bool:
    """Whether nearest neighbours give the labels `y` as well by the distances `after` as by those `before`.

    They may lose the share `may_lose` of their lead over guessing, or as much as chance explains (McNemar's
    test, at three standard deviations).
    """
    was_right, is_right = (y[distances.argmin(1)] == y for distances in (before, after))
    lost, gained = int((was_right & ~is_right).sum()), int((is_right & ~was_right).sum())
    lead = int(was_right.sum() - y.bincount().max())
    return lost - gained <= max(may_lose * lead, 3 * math.sqrt(lost + gained))
