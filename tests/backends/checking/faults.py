"""Faults planted in the emulated fused kernel, for bf16 at one width only."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from neuroforest.backends.checking import first_use
from neuroforest.backends.cuda import runtime

BAD_FEATURES = 30


def _is_bad(forest):
    return forest.x.shape[1] == BAD_FEATURES and forest.x.dtype != torch.float16


@contextmanager
def planted(direction):
    """Forward gets the last output wrong, and backward leaves the last 8 weight gradients zero."""
    forward, backward = runtime.native.fused_forward, runtime.native.fused_backward

    def bad_forward(forest, out, *others):
        forward(forest, out, *others)
        if _is_bad(forest):
            out.view(-1)[-1] += 0.25

    def bad_backward(grad, forest, grads, *others):
        backward(grad, forest, grads, *others)
        if _is_bad(forest) and grads.weight is not None:
            grads.weight.view(-1)[-8:] = 0

    faults = {"forward": {"fused_forward": bad_forward}, "backward": {"fused_backward": bad_backward}}
    with patch.multiple(runtime.native, **faults[direction]), patch.multiple(first_use, _trusted={}, _outcomes={}):
        yield
