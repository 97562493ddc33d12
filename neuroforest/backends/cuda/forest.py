"""The forest ops on the kernels in csrc/cuda."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache

import torch
from torch import Tensor

from neuroforest.backends.cuda import paths, runtime
from neuroforest.backends.gpu.protocol import Call, Forest, FusedGrads, Mixture, MixtureGrads, PathBackward, Products
from neuroforest.backends.tensors import allows_tf32


class Precision(IntEnum):
    """As in csrc/cuda/forest.h."""

    BFLOAT16 = 0
    FLOAT16 = 1
    TWO_PLANES = 2
    THREE_PLANES = 3


class Pass(IntEnum):
    """Of the fused tier, as in csrc/cuda/forest.h."""

    OUTPUT = 0
    INPUT_GRADIENT = 1
    PARAMETER_GRADIENT = 2


def precision_of(products: Products) -> Precision:
    if products.dtype == torch.bfloat16:
        return Precision.BFLOAT16
    if products.dtype == torch.float16:
        # A weighted reach can leave fp16's range at either end. Two bf16 planes hold any fp16 exactly.
        return Precision.TWO_PLANES if products.weighted else Precision.FLOAT16
    return Precision.TWO_PLANES if allows_tf32(products.dtype) else Precision.THREE_PLANES


@cache
def fits(features: int, outputs: int, precision: Precision, device: int) -> bool:
    return bool(runtime.native.fused_fits(features, outputs, precision, (device, 0)))


@contextmanager
def forced_sweep(which: Pass, warpgroups: int = 0, parts: int = 0) -> Iterator[None]:
    """For tuning: every thread launches the pass with the nearest possible settings. 0 leaves one to the rule."""
    runtime.native.force_sweep(which, (warpgroups, parts))
    try:
        yield
    finally:
        runtime.native.force_sweep(which, (0, 0))


class CudaKernels:
    MIX_OUTPUTS = 4  # kMixOutputs in csrc/cuda/forest.h
    OBLIVIOUS_OUTPUTS = 32
    STORES_CHAINS = False
    path_backward: PathBackward | None = staticmethod(paths.path_backward)

    def fused_fits(self, x: Tensor, call: Call, products: Products) -> bool:
        return products.dtype != torch.float64 and fits(
            x.shape[1], call.outputs, precision_of(products), x.get_device()
        )

    def fused_forward(self, forest: Forest, out: Tensor, call: Call, products: Products) -> None:
        x = forest.x
        runtime.native.fused_forward(forest, out, call, x.shape[1], precision_of(products), x, runtime.stream(x))

    def fused_backward(self, grad: Tensor, forest: Forest, grads: FusedGrads, call: Call, products: Products) -> None:
        x = forest.x
        runtime.native.fused_backward(
            grad, forest, grads, call, x.shape[1], precision_of(products), x, runtime.stream(x)
        )

    def reach_forward(self, logits: Tensor, roots: Tensor | None, out: Tensor, call: Call) -> None:
        runtime.native.reach_forward(logits, roots, out, call, logits.shape[-1], runtime.stream(logits))

    def reach_backward(
        self,
        grad: Tensor,
        logits: Tensor,
        roots: Tensor | None,
        dlogits: Tensor | None,
        droots: Tensor | None,
        call: Call,
    ) -> None:
        runtime.native.reach_backward(
            grad, logits, roots, dlogits, droots, call, logits.shape[-1], runtime.stream(grad)
        )

    def mix_forward(self, mixture: Mixture, out: Tensor, call: Call) -> None:
        runtime.native.mix_forward(mixture, out, call, out, runtime.stream(out))

    def mix_backward(self, grad: Tensor, mixture: Mixture, grads: MixtureGrads, call: Call) -> None:
        runtime.native.mix_backward(grad, mixture, grads, call, grad, runtime.stream(grad))

    def oblivious_forward(self, mixture: Mixture, out: Tensor, call: Call) -> None:
        runtime.native.oblivious_forward(mixture, out, call, out, runtime.stream(out))

    def oblivious_backward(self, grad: Tensor, mixture: Mixture, grads: MixtureGrads, call: Call) -> None:
        runtime.native.oblivious_backward(grad, mixture, grads, call, grad, runtime.stream(grad))

    def follow_splits(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, ends: Tensor, shares: Tensor, call: Call
    ) -> None:
        runtime.native.follow_splits(x, weight, bias, ends, shares, call, x.shape[1], runtime.stream(x))

    def follow_logits(self, logits: Tensor, ends: Tensor, shares: Tensor, call: Call, oblivious: bool) -> None:
        runtime.native.follow_logits(logits, ends, shares, call, oblivious, runtime.stream(logits))

    def retrace(self, forest: Forest, out: Tensor, call: Call) -> None:
        runtime.native.retrace(forest, out, call, forest.x.shape[1], runtime.stream(out))
