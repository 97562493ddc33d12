"""Turns an operation's kernels into an op that behaves like one of torch's own.

A call goes one of three ways:
- eager, through a plain autograd Function, which costs the host least;
- registered, through torch.library, for the compiler, export, fake and meta tensors and tensor subclasses;
- by the reference, where torch must see inside: torch.func, forward mode, higher derivatives, tracing and ONNX.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from neuroforest._torch import any_requires_grad, is_batched_gradient, is_plain, is_transformed
from neuroforest.backends.checking.first_use import CHECKED, trusted
from neuroforest.backends.choice import requested_backend, resolve
from neuroforest.backends.interface import Kept, Tensors
from neuroforest.backends.invocation import Invocation, by_reference, reference_gradients
from neuroforest.backends.operations import Operation
from neuroforest.ops.checks import check_device, check_float


class Op:
    """One op with one output, registered as `name` and, for its gradients, as `name`_backward.

    `arguments` are the tensors and then the options, in torch's schema language. Exported programs hold both schemas,
    so they never change. `fake` takes those arguments, and returns an empty, contiguous output.
    """

    def __init__(self, operation: Operation, name: str, arguments: str, *, fake: Callable[..., Tensor]) -> None:
        self.operation = operation
        self.count = len(operation.arguments._fields)
        self.registered = _register_forward(self, name, f"({arguments}, str backend) -> Tensor", fake)
        self.registered_backward = _register_backward(
            self, f"{name}_backward", f"(Tensor grad, {arguments}, bool[] needs, str backend) -> Tensor[]"
        )

    def __call__(self, tensors: tuple[Any, ...], *options: Any) -> Tensor:
        request = requested_backend()
        if is_transformed() or torch.jit.is_tracing():
            return by_reference(self.operation, tensors, options)
        if torch.compiler.is_compiling():
            if request == "reference" or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()):
                return by_reference(self.operation, tensors, options)
            return self.registered(*tensors, *options, request)
        if tensors[0].is_meta or not is_plain(tensors):
            return self.registered(*tensors, *options, request)
        backend = resolve(request, tensors[0].device)
        if backend == "reference":
            return by_reference(self.operation, tensors, options)
        invocation = Invocation(self.operation, backend, tensors, options)
        if torch.is_grad_enabled() and any_requires_grad(*tensors):
            return Kernels.apply(*tensors, (self, invocation, request))
        return _forward(invocation, request, tensors, None)

    def check_types(self, tensors: Tensors, call: Any) -> None:
        """An exported program guards its inputs' shapes, but skips our checks and guards no dtype or device."""
        given = [(name, t) for name, t in zip(self.operation.arguments._fields, tensors) if t is not None]
        for place, (name, tensor) in enumerate(given):
            check_device(name, tensor, *given[0])
            if place >= len(given) - self.operation.indices:
                if tensor.dtype != self.operation.index_dtype:
                    raise TypeError(f"{name} must be {self.operation.index_dtype}, got {tensor.dtype}")
            elif hasattr(call, "autocast"):  # the others only move values
                check_float(name, tensor, *given[0], mixed=call.autocast is not None)

    def gradients_by_registered(
        self, request: str, grad: Tensor, tensors: Tensors, options: Sequence[Any], needs: Sequence[bool]
    ) -> Tensors:
        grads = iter(self.registered_backward(grad, *tensors, *options, list(needs), request))
        return [next(grads) if need else None for need in needs]


def _forward(invocation: Invocation, request: str, tensors: Tensors, kept: Kept) -> Tensor:
    if invocation.backend in CHECKED:
        checked = trusted(invocation, request, tensors, "inference" if kept is None else "forward")
        if checked is not invocation:  # backward is judged on its own, and could not read what another back end kept
            return checked.forward(tensors, None if kept is None else [])
    return invocation.forward(tensors, kept)


def _backward(
    invocation: Invocation,
    request: str,
    grad: Tensor,
    tensors: Tensors,
    needs: tuple[bool, ...],
    kept: Sequence[Tensor],
) -> Tensors:
    checked = trusted(invocation, request, tensors, needs) if invocation.backend in CHECKED else invocation
    return checked.backward(grad, tensors, needs, kept if checked is invocation else ())


def _needs_reference(grad: Tensor) -> bool:
    return torch.is_grad_enabled() or is_transformed() or is_batched_gradient(grad)


class Kernels(torch.autograd.Function):
    # With setup_context, a call would cost four times as much.
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        tensors = arguments[:-1]
        ctx.plan = _, invocation, request = arguments[-1]
        kept: list[Tensor] = []
        out = _forward(invocation, request, tensors, kept)
        ctx.save_for_backward(*tensors, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (op, invocation, request), saved = ctx.plan, ctx.saved_tensors
        tensors, needs = saved[: op.count], ctx.needs_input_grad[: op.count]
        if _needs_reference(grad):
            grads = reference_gradients(op.operation, grad, tensors, invocation.options, needs)
        elif torch.compiler.is_compiling() or not is_plain([grad]):
            grads = op.gradients_by_registered(request, grad, tensors, invocation.options, needs)
        else:
            grads = _backward(invocation, request, grad, tensors, needs, saved[op.count :])
        return (*grads, None)


def _register_forward(op: Op, name: str, schema: str, fake: Callable[..., Tensor]) -> Any:
    def forward(*arguments: Any) -> Tensor:
        tensors, options, request = arguments[: op.count], arguments[op.count : -1], arguments[-1]
        invocation = Invocation(op.operation, resolve(request, tensors[0].device), tensors, options)
        op.check_types(tensors, invocation.call)
        return _forward(invocation, request, tensors, None).contiguous()

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[: op.count])
        *ctx.options, ctx.request = inputs[op.count :]

    def autograd(ctx: Any, grad: Tensor) -> Tensors:
        tensors, needs = ctx.saved_tensors, ctx.needs_input_grad[: op.count]
        if _needs_reference(grad) or (not grad.is_meta and resolve(ctx.request, grad.device) == "reference"):
            grads = reference_gradients(op.operation, grad, tensors, ctx.options, needs)
        else:
            grads = op.gradients_by_registered(ctx.request, grad, tensors, ctx.options, needs)
        return (*grads, *[None] * len(ctx.options), None)

    registered = torch.library.custom_op(name, forward, mutates_args=(), schema=schema)
    registered.register_fake(lambda *arguments: fake(*arguments[:-1]))
    registered.register_autograd(autograd, setup_context=setup_context)
    return registered


def _register_backward(op: Op, name: str, schema: str) -> Any:
    def backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
        tensors, options, (needs, request) = arguments[: op.count], arguments[op.count : -2], arguments[-2:]
        invocation = Invocation(op.operation, resolve(request, grad.device), tensors, options)
        grads: Sequence[Any] = _backward(invocation, request, grad, tensors, tuple(needs), ())
        return [found.to(tensor.dtype).contiguous() for found, tensor, need in zip(grads, tensors, needs) if need]

    def fake(grad: Tensor, *arguments: Any) -> list[Tensor]:
        *tensors, needs, _ = arguments
        return [tensor.new_empty(tensor.shape) for tensor, need in zip(tensors, needs) if need]

    registered = torch.library.custom_op(name, backward, mutates_args=(), schema=schema)
    registered.register_fake(fake)
    return registered
