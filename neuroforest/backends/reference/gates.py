"""Each gate as the probability of going left. All are symmetric, so going right is the gate of -z."""

from collections.abc import Callable

import torch
from torch import Tensor

from neuroforest.backends.gates import RECORDS, gate_numbered


def _smoothstep(z: Tensor) -> Tensor:
    u = (z + 0.5).clamp(0, 1)
    return u * u * (3 - 2 * u)


def _entmoid15(z: Tensor) -> Tensor:
    c = z.clamp(-2, 2)
    return 0.5 + c * (8 - c * c).sqrt() / 8


def _sparsemoid(z: Tensor) -> Tensor:
    return 0.5 + torch.where(z.abs() > 1, z.detach().sign(), z) / 2  # the kinks have the slope too


def _half_softsign(z: Tensor) -> Tensor:
    largest = torch.finfo(z.dtype).max
    c = z.clamp(-largest, largest)
    return c / (2 + 2 * c.abs())


Curve = Callable[[Tensor], Tensor]
SOFT: dict[str, Curve] = {
    "sigmoid": torch.sigmoid,
    "smoothstep": _smoothstep,
    "entmoid15": _entmoid15,
    "sparsemoid": _sparsemoid,
}
# A hard gate is a step, with the gradient of one of these.
SURROGATES: dict[str, Curve] = {"hard": torch.sigmoid, "hard_softsign": _half_softsign}

_defined = {(name, False) for name in SOFT} | {(name, True) for name in SURROGATES}
if _unmatched := _defined ^ {(gate.name, gate.hard) for gate in RECORDS}:
    raise ImportError(f"backends/gates.py and backends/reference/gates.py differ on (name, hard): {sorted(_unmatched)}")


def split(z: Tensor, number: int) -> tuple[Tensor, Tensor]:
    """The probabilities of going left and right."""
    gate = gate_numbered(number)
    if not gate.hard:
        return SOFT[gate.name](z), SOFT[gate.name](-z)
    surrogate = SURROGATES[gate.name](z)
    left = (z > 0).to(z.dtype) + (surrogate - surrogate.detach())
    return left, 1 - left
