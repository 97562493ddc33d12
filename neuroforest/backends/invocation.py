"""One call of an op on one back end: tensors as kernels need them, the right device, and autocast off."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from logging import DEBUG
from typing import Any

import torch
from torch import Tensor

from neuroforest._torch import is_zero_without_storage
from neuroforest.backends.choice import package_of
from neuroforest.backends.interface import Kept, Passes, Tensors
from neuroforest.backends.operations import Operation
from neuroforest.backends.tensors import aligned, autocast_device
from neuroforest.backends.trace import Trace, log, tracing


class Invocation:
    __slots__ = ("backend", "call", "operation", "options")

    def __init__(self, operation: Operation, backend: str, tensors: Tensors, options: Sequence[Any]) -> None:
        self.operation = operation
        self.backend = backend
        self.options = options
        self.call = operation.describe(*tensors, *options)

    def forward(self, tensors: Tensors, kept: Kept) -> Tensor:
        if self.backend == "reference":
            return by_reference(self.operation, tensors, self.options).clone(memory_format=torch.contiguous_format)
        inputs = self._inputs(tensors)
        kernel = _passes(self.operation, self.backend).forward
        return self._launch("forward", kernel, inputs[0], inputs, self.call, kept)

    def backward(self, grad: Tensor, tensors: Tensors, needs: Sequence[bool], kept: Sequence[Tensor]) -> Tensors:
        if self.backend == "reference":
            with torch.inference_mode(False), torch.no_grad():  # autograd is off inside a registered op
                free = [t if t is None else t.detach().requires_grad_(need) for t, need in zip(tensors, needs)]
                return reference_gradients(self.operation, grad, free, self.options, needs)
        grad = _in_memory(grad) if self.backend == "cpu" else aligned(_in_memory(grad))
        arguments = grad, self._inputs(tensors), self.call, tuple.__new__(self.operation.arguments, needs), kept
        grads = self._launch("backward", _passes(self.operation, self.backend).backward, grad, *arguments)
        return [found if need else None for found, need in zip(grads, needs)]

    def _inputs(self, tensors: Tensors) -> Any:
        inputs: list[Any] = [tensor if tensor is None else _in_memory(tensor) for tensor in tensors]
        if self.backend != "cpu":
            values = len(inputs) - self.operation.indices
            inputs[:values] = map(aligned, inputs[:values])
        return tuple.__new__(self.operation.arguments, inputs)

    def _launch(self, direction: str, kernel: Callable[..., Any], first: Tensor, *arguments: Any) -> Any:
        if first.is_cuda and first.get_device() != torch.cuda.current_device():
            with torch.cuda.device_of(first):  # unlike cudaSetDevice, this makes no context on the way back
                return self._launch(direction, kernel, first, *arguments)
        if not log.isEnabledFor(DEBUG):
            return _without_autocast(kernel, first, arguments)
        with self.tracing() as trace:
            result = _without_autocast(kernel, first, arguments)
        what = f"{self.operation.name} {direction}, {first.dtype} on {first.device}, {self.call}"
        log.debug("%s: %s back end; %s", what, self.backend, trace)
        return result

    def tracing(self) -> AbstractContextManager[Trace]:
        return tracing(package_of(self.backend).load().native())


@cache
def _passes(operation: Operation, backend: str) -> Passes[Any, Any]:
    return operation.passes(package_of(backend).load())


def _in_memory(tensor: Tensor) -> Tensor:
    """The values as kernels read them. Autograd has zeros with no storage, and a view can be lazily negated."""
    if is_zero_without_storage(tensor) or tensor.is_neg():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor.contiguous()


def _without_autocast(function: Callable[..., Any], first: Tensor, arguments: Sequence[Any]) -> Any:
    if device := autocast_device(first):
        with torch.autocast(device, enabled=False):
            return function(*arguments)
    return function(*arguments)


def by_reference(operation: Operation, tensors: Sequence[Any], options: Sequence[Any]) -> Tensor:
    return _without_autocast(operation.reference, tensors[0], (*tensors, *options))


def reference_gradients(
    operation: Operation, grad: Tensor, tensors: Tensors, options: Sequence[Any], needs: Sequence[bool]
) -> Tensors:
    """Gradients that torch can differentiate or transform again."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the gradients apart when one tensor is passed twice, or is computed from another.
        aliases = [t.view_as(t) if t is not None and need else t for t, need in zip(tensors, needs)]
        wanted = [alias for alias, need in zip(aliases, needs) if need]
        out = by_reference(operation, aliases, options)
    differentiate = partial(torch.autograd.grad, create_graph=create_graph, materialize_grads=True)
    grads = iter(_without_autocast(differentiate, out, (out, wanted, grad)))
    return [next(grads) if need else None for need in needs]
