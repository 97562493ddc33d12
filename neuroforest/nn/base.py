"""What every forest layer has in common: its sizes, its gate, and their checks."""

from numbers import Integral

from torch import Tensor, nn

from neuroforest.backends.gates import gate_number
from neuroforest.ops.checks import check_depth, check_tensor


def checked_count(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")
    return int(value)


def check_features(x: Tensor, in_features: int) -> None:
    check_tensor("x", x)
    if x.dim() == 0 or x.shape[-1] != in_features:
        raise ValueError(f"x must have shape [..., in_features] = [..., {in_features}], got {list(x.shape)}")
    if not x.is_floating_point():
        raise TypeError(f"x must have a floating dtype, got {x.dtype}")


class ForestLayer(nn.Module):
    """A layer of `trees` soft trees. `gate` is read on each call, so a trained layer can be given another."""

    def __init__(self, in_features: int, out_features: int, trees: int, depth: int, gate: str) -> None:
        super().__init__()
        self.in_features = checked_count("in_features", in_features)
        self.out_features = checked_count("out_features", out_features)
        self.trees = checked_count("trees", trees)
        self.depth = checked_count("depth", depth)
        check_depth(self.depth)
        gate_number(gate)
        self.gate = gate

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
        return f"{sizes}, trees={self.trees}, depth={self.depth}, gate={self.gate!r}"
