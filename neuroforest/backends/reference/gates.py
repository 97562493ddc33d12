"""Each gate as the probability of going left. All are symmetric, so going right is the gate of -z."""

import torch
from torch import Tensor

from neuroforest.backends.gates import ENTMOID15, HARD, SIGMOID, SMOOTHSTEP


def _smoothstep(z: Tensor) -> Tensor:
    u = (z + 0.5).clamp(0, 1)
    return u * u * (3 - 2 * u)


def _entmoid15(z: Tensor) -> Tensor:
    c = z.clamp(-2, 2)
    return 0.5 + c * (8 - c * c).sqrt() / 8


def _half_softsign(z: Tensor) -> Tensor:
    largest = torch.finfo(z.dtype).max
    c = z.clamp(-largest, largest)
    return c / (2 + 2 * c.abs())


def split(z: Tensor, gate: int) -> tuple[Tensor, Tensor]:
    """The probabilities of going left and right."""
    if gate == SIGMOID:
        return z.sigmoid(), (-z).sigmoid()
    if gate == SMOOTHSTEP:
        return _smoothstep(z), _smoothstep(-z)
    if gate == ENTMOID15:
        return _entmoid15(z), _entmoid15(-z)
    surrogate = z.sigmoid() if gate == HARD else _half_softsign(z)
    left = (z > 0).to(z.dtype) + (surrogate - surrogate.detach())
    return left, 1 - left
