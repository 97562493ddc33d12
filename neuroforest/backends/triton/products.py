"""Matrix products inside a kernel, as precise as their operands need."""

import triton
import triton.language as tl


@triton.jit
def _to_tf32(t: tl.tensor) -> tl.tensor:
    """Tensor cores would cut the low bits off, and so shrink every sum. This rounds them."""
    if t.dtype == tl.float32:
        rounded = ((t.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
        return tl.where(t == t, rounded, t)
    else:
        return t.to(tl.float32)


@triton.jit
def product(a: tl.tensor, b: tl.tensor, total: tl.tensor | None, EXACT: tl.constexpr) -> tl.tensor:
    """a @ b, plus `total` if there is one. Two fp32 operands keep their precision only with EXACT."""
    if b.dtype == tl.float64:
        # Summed over the first axis, which stays inside a thread.
        found = tl.sum(tl.trans(a)[:, :, None] * b[:, None, :], 0)
        return found if total is None else total + found
    elif b.dtype == tl.bfloat16 or a.dtype == tl.float16:
        return tl.dot(a.to(b.dtype), b, total)
    elif EXACT:
        # "bf16x3" and "bf16x6" fault on Hopper under Triton 3.6.
        return tl.dot(a, b, total, input_precision="tf32x3")
    else:
        # Reach and gradients that meet fp16 come here too: TF32 has its precision, and fp32's range.
        return tl.dot(_to_tf32(a), _to_tf32(b), total, input_precision="tf32")


@triton.jit
def as_product(t: tl.tensor) -> tl.tensor:
    """t itself, spread over threads as a product is: by rows, with 16 of 64 columns in each thread.

    Triton has no way to ask for a layout, and left alone it repeats gates or converts t once per tree level.
    """
    if t.dtype == tl.float64:
        return t
    else:
        return tl.dot(tl.zeros([t.shape[0], 16], tl.bfloat16), tl.zeros([16, t.shape[1]], tl.bfloat16), t)
