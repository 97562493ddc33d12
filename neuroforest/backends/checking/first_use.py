"""The check at first use: no result depends on a GPU kernel variant until it has matched the reference here."""

import threading
import warnings
from typing import Any

import torch

from neuroforest._torch import cuda_matmul_precision
from neuroforest.backends import choice
from neuroforest.backends.checking.samples import SAMPLERS
from neuroforest.backends.checking.trial import Outcome, Variant, Wanted, compare
from neuroforest.backends.interface import Tensors
from neuroforest.backends.invocation import Invocation
from neuroforest.backends.settings import is_switched_on

SWITCH = "NEUROFOREST_CHECK"
CHECKED = ("cuda", "triton")
MOST_REMEMBERED_CALLS = 1 << 14

# The back end for each call seen so far. Calls that differ only in their number of rows mostly share a variant.
_trusted: dict[tuple[Any, ...], str] = {}
_outcomes: dict[tuple[Any, ...], Outcome] = {}
_one_check_at_a_time = threading.RLock()


def trusted(invocation: Invocation, request: str, tensors: Tensors, wanted: Wanted) -> Invocation:
    """`invocation`, or if its kernels are wrong here, the same call on the next back end that is right."""
    first: Any = tensors[0]
    dtypes = tuple([tensor if tensor is None else tensor.dtype for tensor in tensors])
    key = (
        invocation.operation,
        invocation.backend,
        invocation.call,
        dtypes,
        wanted,
        request,
        first.get_device(),
        cuda_matmul_precision(),
    )
    backend = _trusted.get(key)
    if backend is None:
        backend, is_settled = _choose(invocation, request, dtypes, first.device, wanted)
        if len(_trusted) >= MOST_REMEMBERED_CALLS:
            _trusted.clear()
        if is_settled:
            _trusted[key] = backend
    return (
        invocation
        if backend == invocation.backend
        else Invocation(invocation.operation, backend, tensors, invocation.options)
    )


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _choose(
    invocation: Invocation, request: str, dtypes: tuple[Any, ...], device: torch.device, wanted: Wanted
) -> tuple[str, bool]:
    """The back end, and whether that is settled. A check waits for the device, which a graph's capture forbids."""
    if not is_switched_on(SWITCH) or not invocation.call.rows:
        return invocation.backend, True
    variant = Variant(
        invocation.operation, SAMPLERS[invocation.operation].reduce(invocation.call), tuple(invocation.options), dtypes
    )
    backend = invocation.backend
    while backend in CHECKED:
        key = variant, backend, device, wanted, frozenset(variant.precisions())
        is_new = False
        if key not in _outcomes:
            if is_capturing(device):
                return backend, False
            with _one_check_at_a_time:
                if is_new := key not in _outcomes:
                    _outcomes[key] = compare(variant, backend, device, wanted)
        if _outcomes[key].passed:
            break
        fault = (
            f"neuroforest's {backend} kernels for {invocation.operation.name} are wrong on {device}: {_outcomes[key]}."
        )
        advice = (
            f"Please report this, with the output of `neuroforest check`. The call was {invocation.call}, {dtypes[0]}."
        )
        if request != choice.AUTOMATIC:
            raise RuntimeError(f"{fault} {advice}")
        backend = choice.next_after(backend, device)
        if is_new:
            warnings.warn(f"{fault} Such calls now use the {backend} back end. {advice}", RuntimeWarning, stacklevel=2)
    return backend, True
