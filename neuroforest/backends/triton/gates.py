"""The gates, written once for every kernel. Each turns NaN into NaN, and an infinite logit into finite values."""

import triton
import triton.language as tl

from neuroforest.backends.gates import gate_number

SIGMOID = tl.constexpr(gate_number("sigmoid"))
SMOOTHSTEP = tl.constexpr(gate_number("smoothstep"))
ENTMOID15 = tl.constexpr(gate_number("entmoid15"))
HARD = tl.constexpr(gate_number("hard"))
HARD_SOFTSIGN = tl.constexpr(gate_number("hard_softsign"))
SPARSEMOID = tl.constexpr(gate_number("sparsemoid"))


@triton.jit
def widen(t: tl.tensor) -> tl.tensor:
    """Gates, products and sums are fp32, or fp64 for fp64 input."""
    return t if t.dtype == tl.float64 else t.to(tl.float32)


@triton.jit
def _reciprocal(positive: tl.tensor) -> tl.tensor:
    if positive.dtype == tl.float64:
        return 1 / positive
    else:
        root = tl.rsqrt(positive)  # squared, this is cheaper than Triton's division
        return root * root


@triton.jit
def _clamp(z: tl.tensor, LIMIT: tl.constexpr) -> tl.tensor:
    return tl.where(z > LIMIT, LIMIT, tl.where(z < -LIMIT, -LIMIT, z))


@triton.jit
def _sigmoid(z: tl.tensor) -> tuple:
    # The odds are capped so that 1 + odds and its reciprocal stay normal.
    if z.dtype == tl.float64:
        odds = tl.exp(tl.where(z < -690, 690, -z))
    else:
        odds = tl.exp2(tl.minimum(z * -1.44269504, 100.0, propagate_nan=tl.PropagateNan.ALL))
    left = _reciprocal(1 + odds)
    right = odds * left
    return left, right, left * right


@triton.jit
def _smoothstep(z: tl.tensor) -> tuple:
    c = _clamp(z, 0.5)
    u, v = 0.5 + c, 0.5 - c
    return u * u * (2 * v + 1), v * v * (2 * u + 1), 6 * u * v


@triton.jit
def _entmoid15(z: tl.tensor) -> tuple:
    # 1/2 +- c root / 8 are the squares of (root +- c) / 4, and those two multiply to `overlap`.
    c = _clamp(z, 2.0)
    root = tl.sqrt(8 - c * c)
    overlap = (2 - c) * (2 + c) * 0.125
    larger = (root + tl.abs(c)) * 0.25
    shared = overlap * _reciprocal(larger * root)
    minor = (shared * root) * (shared * root)
    return tl.where(c < 0, minor, 1 - minor), tl.where(c < 0, 1 - minor, minor), 2 * shared * larger


@triton.jit
def _sparsemoid(z: tl.tensor) -> tuple:
    # As with torch.clamp, the kinks have the slope too. Elsewhere c - c is 0, or NaN.
    c = _clamp(z, 1.0)
    return 0.5 + 0.5 * c, 0.5 - 0.5 * c, tl.where(c == z, 0.5, c - c)


@triton.jit
def _surrogate_slope(z: tl.tensor, GATE: tl.constexpr) -> tl.tensor:
    if GATE == HARD:
        _, _, slope = _sigmoid(z)
        return slope
    elif GATE == HARD_SOFTSIGN:
        near = _reciprocal(1 + tl.abs(z))
        return 0.5 * near * near
    else:
        tl.static_assert(False, "backends/triton/gates.py has no branch for this gate")


@triton.jit
def split(z: tl.tensor, GATE: tl.constexpr) -> tuple:
    """The probabilities of going left and right, and d left / dz or what stands in for it.

    A soft gate's `right` is never 1 - left, which would lose the small probabilities that a log-loss magnifies.
    """
    if GATE == SIGMOID:
        return _sigmoid(z)
    elif GATE == SMOOTHSTEP:
        return _smoothstep(z)
    elif GATE == ENTMOID15:
        return _entmoid15(z)
    elif GATE == SPARSEMOID:
        return _sparsemoid(z)
    else:
        left = tl.where(z > 0, 1, tl.where(z <= 0, 0, z))
        slope = _surrogate_slope(z, GATE)
        return left, 1 - left, slope
