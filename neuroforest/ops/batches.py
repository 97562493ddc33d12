"""Kernels take rows, and callers may bring any leading dimensions."""

import math

import torch
from torch import Tensor


def as_rows(tensor: Tensor, batch: torch.Size) -> Tensor:
    """Fold the leading dimensions into one. The usual call has one already, and gets no extra autograd node."""
    return tensor if len(batch) == 1 else tensor.reshape(math.prod(batch), *tensor.shape[len(batch) :])


def as_batch(rows: Tensor, batch: torch.Size) -> Tensor:
    return rows if len(batch) == 1 else rows.reshape(*batch, *rows.shape[1:])
