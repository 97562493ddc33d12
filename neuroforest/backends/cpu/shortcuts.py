"""Kernels that only spare an eager CPU call some time. Everywhere else their callers use plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from neuroforest._torch import is_plain, is_transformed
from neuroforest.backends import cpu
from neuroforest.backends.choice import requested_backend, resolve


def is_eager() -> bool:
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed())


def can_take(tensors: Sequence[Tensor]) -> bool:
    """Whether an eager call on these tensors would run on the CPU kernels."""
    return (
        is_plain(tensors)
        and all(tensor.is_cpu for tensor in tensors)
        and resolve(requested_backend(), torch.device("cpu")) == "cpu"
    )


def same_bits(tensor: Tensor, copy: Tensor) -> bool:
    """For floating tensors, of which `copy` is contiguous. NaN equals itself, and 0 differs from -0."""
    if tensor.dtype != copy.dtype or tensor.shape != copy.shape:
        return False
    return cpu.runtime.native.same_bytes(tensor.resolve_neg().contiguous(), copy, copy.nbytes, torch.get_num_threads())


def balance_penalty(mass: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The penalty and its gradient, for mass [T, L] in fp32 or fp64."""
    mass = mass.resolve_neg().contiguous()
    grad = torch.empty_like(mass)
    penalty = cpu.runtime.native.balance_penalty(mass, grad, *mass.shape, smoothing, grad, torch.get_num_threads())
    return mass.new_full((), penalty), grad
