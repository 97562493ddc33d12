"""What every forest layer has in common: its sizes, its gate, its temperature, and their checks."""

from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor, nn

from neuroforest.backends.gates import gate_number
from neuroforest.ops.checks import check_depth, check_shape, check_tensor


def checked_count(name: str, value: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def check_features(x: Tensor, in_features: int) -> None:
    check_tensor("x", x)
    if x.dim() == 0 or x.shape[-1] != in_features:
        raise ValueError(f"x must have shape [..., in_features] = [..., {in_features}], got {list(x.shape)}")
    if not x.is_floating_point():
        raise TypeError(f"x must have a floating dtype, got {x.dtype}")


def _checked_temperature(value: Any, dtype: torch.dtype) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"temperature must be a number, got {value!r}")
    if not torch.finfo(dtype).tiny <= float(value) <= torch.finfo(dtype).max:
        raise ValueError(f"temperature must be positive and within the range of {dtype}, got {value}")
    return float(value)


class ForestLayer(nn.Module):
    """A layer of `trees` soft trees. `gate` is read on each call, so a trained layer can be given another.

    `temperature` divides every logit. It is None until a number is given, and then a buffer, which each further
    number overwrites in place. So compiled code and CUDA graphs follow it as it is annealed.
    """

    leaves: nn.Parameter
    temperature: Any
    first_temperature = 1.0  # to which reset_parameters returns

    def __init__(self, in_features: int, out_features: int, trees: int, depth: int, gate: str) -> None:
        super().__init__()
        self.in_features = checked_count("in_features", in_features)
        self.out_features = checked_count("out_features", out_features)
        self.trees = checked_count("trees", trees)
        self.depth = checked_count("depth", depth)
        check_depth(self.depth)
        gate_number(gate)
        self.gate = gate
        self.register_buffer("temperature", None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "temperature" or value is None:
            super().__setattr__(name, value)
        elif isinstance(value, Tensor):
            check_shape("temperature", value, (), "of a scalar")
            if not value.is_floating_point():
                raise TypeError(f"temperature must have a floating dtype, got {value.dtype}")
            if self.temperature is None and not value.is_meta:
                self.first_temperature = _checked_temperature(value.item(), value.dtype)
            super().__setattr__(name, value)
        elif self.temperature is None:
            self.first_temperature = _checked_temperature(value, self.leaves.dtype)
            with torch.inference_mode(False):
                super().__setattr__(name, self.leaves.new_full((), self.first_temperature))
        else:
            self.temperature.detach().fill_(_checked_temperature(value, self.temperature.dtype))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "temperature"):  # pickled by 0.1.0
            self.register_buffer("temperature", None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any, **options: Any) -> None:
        """A layer that was saved with no temperature had that of 1."""
        if prefix + "temperature" in state_dict and self.temperature is None:
            self.temperature = 1
        elif prefix + "leaves" in state_dict and self.temperature is not None:
            state_dict.setdefault(prefix + "temperature", state_dict[prefix + "leaves"].new_ones(()))
        super()._load_from_state_dict(state_dict, prefix, *rest, **options)

    def reset_temperature(self) -> None:
        if self.temperature is not None:
            self.temperature = self.first_temperature

    def present_temperature(self) -> Tensor | None:
        """A copy for backward to keep: annealing and DistributedDataParallel write to the buffer before that runs."""
        return None if self.temperature is None else self.temperature.clone()

    def check_input(self, x: Tensor) -> None:
        check_features(x, self.in_features)

    def sample_rows(self, x: Tensor) -> Tensor:
        """x as [rows, in_features], checked for fitting parameters to it. Waits for the device."""
        self.check_input(x)
        if x.numel() == 0:
            raise ValueError("x must have at least one row")
        if not x.isfinite().all():
            raise ValueError("x must be finite, but holds NaN or infinity")
        return x.detach().reshape(-1, self.in_features)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        shown = self.temperature is not None and not self.temperature.is_meta
        temperature = f", temperature={self.temperature.item():g}" if shown else ""
        return f"{sizes}, trees={self.trees}, depth={self.depth}, gate={self.gate!r}{temperature}"
