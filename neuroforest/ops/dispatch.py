"""Turns a back end's forward and backward functions into an op that behaves like one of torch's own.

A call takes one of three routes:
- eager, through a plain autograd Function, which costs the host least;
- registered, through torch.library, for the compiler, export, fake and meta tensors and tensor subclasses;
- reference, where torch must see inside: torch.func, forward mode, higher derivatives, tracing and ONNX.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from neuroforest.backends.choice import requested_backend, resolve
from neuroforest.ops.checks import check_device, check_float

Tensors = Sequence[Tensor | None]
PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})


@cache
def _find(backend: str, family: str, function: str) -> Any:
    return getattr(import_module(f"neuroforest.backends.{backend}.{family}"), function)


def _transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _is_plain(tensors: Tensors) -> bool:
    """Whether real memory lies behind the tensors. A fake tensor's data_ptr() is 0 and raises nothing."""
    return PLAIN_TYPES.issuperset(map(type, tensors)) and not torch._C._len_torch_dispatch_stack()


def _without_autocast(function: Callable[..., Any], first: Tensor, *arguments: Any) -> Any:
    if torch._C._is_any_autocast_enabled() and not first.is_meta:
        with torch.autocast(first.device.type, enabled=False):
            return function(first, *arguments)
    return function(first, *arguments)


def _run_kernel(kernel: Callable[..., Any], tensors: Tensors, *options: Any) -> Any:
    arguments: list[Any] = [tensor if tensor is None else _in_memory(tensor) for tensor in tensors]
    first = arguments[0]
    if first.is_cuda and first.get_device() != torch.cuda.current_device():
        with torch.cuda.device_of(first):  # unlike cudaSetDevice, this makes no context on the way back
            return _without_autocast(kernel, *arguments, *options)
    return _without_autocast(kernel, *arguments, *options)


def _in_memory(tensor: Tensor) -> Tensor:
    """The values as kernels read them. Autograd has zeros with no storage, and a view can be lazily negated."""
    if tensor._is_zerotensor() or tensor.is_neg():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor.contiguous()


class Op:
    """One op with one output, implemented in the module `family` of every back end.

    `tensors` and `options` are the two halves of its schema, such as "Tensor x, Tensor? bias" and "int gate".
    `fake` takes the same arguments and returns an empty, contiguous output. The last `indices` tensors are int64.
    An op that does arithmetic has "ScalarType? autocast" as its last option.
    """

    def __init__(
        self, name: str, family: str, tensors: str, options: str, fake: Callable[..., Tensor], indices: int = 0
    ) -> None:
        self.name = name
        self.family = family
        self.names = [argument.split()[1] for argument in tensors.split(",")]
        self.count = len(self.names)
        self.indices = indices
        self.computes = options.endswith("autocast")
        self.reference = _find("reference", family, name)
        self.function: Any = _eager_function(self)
        self.registered = _register(self, ", ".join(filter(None, [tensors, options])), fake)

    def __call__(self, tensors: tuple[Any, ...], *options: Any) -> Tensor:
        request = requested_backend()
        if _transformed() or torch.jit.is_tracing():
            return self.by_reference(tensors, options)
        if torch.compiler.is_compiling():
            if request == "reference" or (torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()):
                return self.by_reference(tensors, options)
            return self.registered(*tensors, *options, request)
        if tensors[0].is_meta or not _is_plain(tensors):
            return self.registered(*tensors, *options, request)
        backend = resolve(request, tensors[0].device)
        if backend == "reference":
            return self.by_reference(tensors, options)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
            return self.function.apply(*tensors, (backend, options))
        return self.forward(backend, tensors, options, None)

    def check_types(self, tensors: Tensors, options: Sequence[Any]) -> None:
        """An exported program guards its inputs' shapes, but skips our checks and guards no dtype or device."""
        given = [(name, tensor) for name, tensor in zip(self.names, tensors) if tensor is not None]
        for place, (name, tensor) in enumerate(given):
            check_device(name, tensor, *given[0])
            if place >= len(given) - self.indices:
                if tensor.dtype != torch.int64:
                    raise TypeError(f"{name} must be int64, got {tensor.dtype}")
            elif self.computes:
                check_float(name, tensor, *given[0], mixed=options[-1] is not None)

    def by_reference(self, tensors: Sequence[Any], options: Sequence[Any]) -> Tensor:
        return _without_autocast(self.reference, *tensors, *options)

    def forward(self, backend: str, tensors: Tensors, options: Sequence[Any], kept: list[Tensor] | None) -> Tensor:
        kernel = _find(backend, self.family, self.name + "_forward")
        return _run_kernel(kernel, tensors, *options, kept)

    def backward(
        self,
        backend: str,
        grad: Tensor,
        tensors: Tensors,
        options: Sequence[Any],
        needs: Sequence[bool],
        kept: Sequence[Tensor],
    ) -> Tensors:
        kernel = _find(backend, self.family, self.name + "_backward")
        grads = _run_kernel(kernel, (grad, *tensors), *options, needs, kept)
        return [found if need else None for found, need in zip(grads, needs)]

    def reference_backward(
        self, grad: Tensor, tensors: Tensors, options: Sequence[Any], needs: Sequence[bool]
    ) -> Tensors:
        """Gradients that torch can differentiate or transform again."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases keep the gradients apart when one tensor is passed twice, or is computed from another.
            aliases = [t.view_as(t) if t is not None and need else t for t, need in zip(tensors, needs)]
            wanted = [alias for alias, need in zip(aliases, needs) if need]
            out = self.by_reference(aliases, options)
        differentiate = partial(torch.autograd.grad, create_graph=create_graph, materialize_grads=True)
        grads = iter(_without_autocast(differentiate, out, wanted, grad))
        return [next(grads) if need else None for need in needs]


def _needs_reference(grad: Tensor) -> bool:
    return torch.is_grad_enabled() or _transformed() or torch._C._functorch.is_legacy_batchedtensor(grad)


def _eager_function(op: Op) -> type:
    # With setup_context, a call would cost four times as much.
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, (ctx.backend, ctx.options) = arguments
        kept: list[Tensor] = []
        out = op.forward(ctx.backend, tensors, ctx.options, kept)
        ctx.save_for_backward(*tensors, *kept)
        return out

    def backward(ctx: Any, grad: Tensor) -> Tensors:
        saved = ctx.saved_tensors
        tensors, needs = saved[: op.count], ctx.needs_input_grad[: op.count]
        if _needs_reference(grad):
            grads = op.reference_backward(grad, tensors, ctx.options, needs)
        elif torch.compiler.is_compiling() or not _is_plain([grad]):
            grads = _registered_backward(op, ctx.backend, grad, tensors, ctx.options, needs)
        else:
            grads = op.backward(ctx.backend, grad, tensors, ctx.options, needs, saved[op.count :])
        return (*grads, None)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(op.name.title().replace("_", ""), (torch.autograd.Function,), methods)


def _registered_backward(
    op: Op, request: str, grad: Tensor, tensors: Tensors, options: Sequence[Any], needs: Sequence[bool]
) -> Tensors:
    kernel = getattr(torch.ops.neuroforest, op.name + "_backward")
    grads = iter(kernel(grad, *tensors, *options, list(needs), request))
    return [next(grads) if need else None for need in needs]


def _register(op: Op, schema: str, fake: Callable[..., Tensor]) -> Any:
    """Define neuroforest::NAME and neuroforest::NAME_backward. The last argument names the back end."""

    def forward(*arguments: Any) -> Tensor:
        tensors, (*options, request) = arguments[: op.count], arguments[op.count :]
        op.check_types(tensors, options)
        backend = resolve(request, tensors[0].device)
        if backend == "reference":
            return op.by_reference(tensors, options).clone(memory_format=torch.contiguous_format)
        return op.forward(backend, tensors, options, None).contiguous()

    def backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
        tensors, (*options, needs, request) = arguments[: op.count], arguments[op.count :]
        grads: Sequence[Any] = op.backward(resolve(request, grad.device), grad, tensors, options, needs, ())
        return [found.to(tensor.dtype).contiguous() for found, tensor, need in zip(grads, tensors, needs) if need]

    def fake_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
        return [tensor.new_empty(tensor.shape) for tensor, need in zip(arguments, arguments[-2]) if need]

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[: op.count])
        *ctx.options, ctx.request = inputs[op.count :]

    def autograd(ctx: Any, grad: Tensor) -> Tensors:
        tensors, needs = ctx.saved_tensors, ctx.needs_input_grad[: op.count]
        # Autograd is off inside a registered op, so the reference cannot be differentiated there.
        if _needs_reference(grad) or (not grad.is_meta and resolve(ctx.request, grad.device) == "reference"):
            grads = op.reference_backward(grad, tensors, ctx.options, needs)
        else:
            grads = _registered_backward(op, ctx.request, grad, tensors, ctx.options, needs)
        return (*grads, *[None] * len(ctx.options), None)

    name = f"neuroforest::{op.name}"
    forward_op = torch.library.custom_op(name, forward, mutates_args=(), schema=f"({schema}, str backend) -> Tensor")
    forward_op.register_fake(lambda *arguments: fake(*arguments[:-1]))
    forward_op.register_autograd(autograd, setup_context=setup_context)
    backward_schema = f"(Tensor grad, {schema}, bool[] needs, str backend) -> Tensor[]"
    backward_op = torch.library.custom_op(name + "_backward", backward, mutates_args=(), schema=backward_schema)
    backward_op.register_fake(fake_backward)
    return getattr(torch.ops.neuroforest, op.name).default
