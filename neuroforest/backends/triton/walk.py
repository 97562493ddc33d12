"""The walk: leaf probabilities and logit gradients of up to six tree levels, in registers.

Nodes are numbered in order, left to right, with slot 0 spare. The lowest level is then the odd slots, the even slots
are a tree one level shorter, and several trees side by side behave the same way.
"""

import triton
import triton.language as tl

from neuroforest.backends.triton.gates import split


@triton.jit
def node_in_slot(
    subtree: tl.tensor, slot: tl.tensor, nodes: tl.tensor, DEPTH: tl.constexpr, LEVELS: tl.constexpr
) -> tl.tensor:
    """Where a subtree's slot lies among breadth-first trees of `nodes` each. The spare slot gets the subtree's root."""
    height = 1
    for bits in tl.static_range(1, LEVELS):
        height += (slot & (2**bits - 1) == 0).to(tl.int32)
    place = (subtree & (2 ** (DEPTH - LEVELS) - 1)).to(tl.int32)
    leaf = 2**DEPTH + (place << LEVELS) + slot  # counted from 1, a node's parent is half of it
    return (subtree >> (DEPTH - LEVELS)) * nodes + ((leaf >> height) - 1)


@triton.jit
def _halves(t: tl.tensor) -> tuple:
    return tl.split(tl.reshape(t, [t.shape[0], t.shape[1] // 2, 2]))


@triton.jit
def descend(z: tl.tensor, roots: tl.tensor, LEVELS: tl.constexpr, GATE: tl.constexpr) -> tl.tensor:
    """The reach of each leaf, from the logits z [rows, slots] and each subtree's weight, roots [rows, subtrees]."""
    if LEVELS == 0:
        return roots
    else:
        upper, lowest = _halves(z)
        above = descend(upper, roots, LEVELS - 1, GATE)
        left, right, _ = split(lowest, GATE)
        return tl.interleave(above * left, above * right)


@triton.jit
def ascend(z: tl.tensor, roots: tl.tensor, value: tl.tensor, LEVELS: tl.constexpr, GATE: tl.constexpr) -> tuple:
    """The reach, and the gradients of z and roots, given the gradient `value` of each leaf's reach."""
    if LEVELS == 0:
        return roots, tl.full(z.shape, 0, z.dtype), value
    else:
        upper, lowest = _halves(z)
        on_left, on_right = _halves(value)
        left, right, slope = split(lowest, GATE)
        gap = slope * (on_left - on_right)
        above, dupper, droots = ascend(upper, roots, left * on_left + right * on_right, LEVELS - 1, GATE)
        return tl.interleave(above * left, above * right), tl.interleave(dupper, above * gap), droots


# Bits 1 and 2 of a tensor-core column name the lane. Moving them to the top of the slot's number keeps the four
# lowest levels inside one thread's registers.
@triton.jit
def column_slots() -> tl.tensor:
    column = tl.arange(0, 64)
    return (column >> 1 & 3) * 16 + (column >> 3) * 2 + (column & 1)


@triton.jit
def to_slots(t: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.permute(tl.reshape(t, [t.shape[0], 8, 4, 2]), 0, 2, 1, 3), t.shape)


@triton.jit
def to_columns(t: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.permute(tl.reshape(t, [t.shape[0], 4, 8, 2]), 0, 2, 1, 3), t.shape)


# Seeing no contiguous axis in slot order, Triton 3.6 would lay lanes along the rows. Flat, neighbours stay neighbours.
@triton.jit
def gather(base: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tl.tensor:
    flat_mask = tl.ravel(tl.broadcast_to(mask, offsets.shape))
    return tl.reshape(tl.load(base + tl.ravel(offsets), flat_mask, 0), offsets.shape)


@triton.jit
def scatter(base: tl.tensor, offsets: tl.tensor, t: tl.tensor, mask: tl.tensor) -> None:
    tl.store(base + tl.ravel(offsets), tl.ravel(t), tl.ravel(tl.broadcast_to(mask, offsets.shape)))
