"""Every private part of torch that the package uses. A new torch release can break only this file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from typing_extensions import Self

PLAIN_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})

AnyBatchNorm = torch.nn.modules.batchnorm._BatchNorm
any_requires_grad = torch._C._any_requires_grad
may_autocast_cpu_or_cuda = torch._C._is_any_autocast_enabled  # it overlooks other devices, such as MPS
is_zero_without_storage = Tensor._is_zerotensor
allows_saved_tensors_hooks = torch._C._autograd._saved_tensors_hooks_is_enabled  # type: ignore[attr-defined]


def in_func_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_batched_gradient(grad: Tensor) -> bool:
    """As `is_grads_batched=True` makes them."""
    return torch._C._functorch.is_legacy_batchedtensor(grad)


def is_plain(tensors: Sequence[Tensor | None]) -> bool:
    """Whether real memory lies behind the tensors. A fake tensor's data_ptr() is 0 and raises nothing."""
    return PLAIN_TYPES.issuperset(map(type, tensors)) and not torch._C._len_torch_dispatch_stack()


def current_raw_stream(device: int) -> int:
    return torch._C._cuda_getCurrentRawStream(device)


def cuda_matmul_precision() -> str:
    """torch.backends.cuda.matmul.fp32_precision, at a fraction of its cost."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul")


def cpu_has_bfloat16_products() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


class ModuleWithTables(torch.nn.Module):
    """A module whose buffers are tables: they follow it to a device, keep their dtypes, and are checked when loaded."""

    def prepare_to_load(self, saved: Mapping[str, Tensor], assign: bool) -> None:
        """Called with this module's part of a state_dict, before that is copied or, with `assign`, taken."""
        raise NotImplementedError

    def _load_from_state_dict(self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any) -> None:
        saved = {key.removeprefix(prefix): value for key, value in state_dict.items() if key.startswith(prefix)}
        if saved:
            self.prepare_to_load(saved, local_metadata.get("assign_to_params_buffers", False))
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        tables = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        super()._apply(fn, recurse)
        for name, table in tables.items():
            device = getattr(self, name).device
            # `to_empty` would leave chance numbers where kernels look for indices.
            setattr(self, name, torch.zeros_like(table, device=device) if table.is_meta else table.to(device))
        return self


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def copy_with_own_members(module: torch.nn.Module) -> torch.nn.Module:
    """A shallow copy whose parameters, buffers and children can be replaced with no effect on the original."""
    twin = object.__new__(type(module))
    members = {name: vars(module)[name].copy() for name in ("_parameters", "_buffers", "_modules")}
    vars(twin).update(vars(module), **members)
    return twin
