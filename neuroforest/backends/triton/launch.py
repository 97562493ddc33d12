"""Launching kernels, and cutting their loops into parts that fill the device.

Parts write sums of their own, which are then added in a fixed order: no float atomics, so results repeat bit for bit.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from neuroforest.backends.shapes import divide_up
from neuroforest.backends.tensors import wide_dtype
from neuroforest.backends.trace import current
from neuroforest.backends.triton.assembler import clean_assembly

PROGRAMS_PER_MULTIPROCESSOR = 4
FEWEST_STEPS = 2  # per part, since each part costs a partial sum

# Triton would otherwise compile again when one of these becomes 1 or a multiple of 16.
kernel = triton.jit(do_not_specialize=["rows", "heads", "trees"])


def launch(function: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **options: Any) -> None:
    """On the current device, which `Op` has made the tensors' own. Only grid[0] may pass 65,535."""
    if trace := current.trace:
        settings = "".join(f", {name}={value}" for name, value in options.items() if isinstance(value, int | str))
        trace.launches.append(f"{function.fn.__name__} on {' x '.join(map(str, grid))} programs{settings}")
    function[grid](first, *arguments, **options, **clean_assembly(), enable_fp_fusion=True)


@cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


@cache
def is_hopper(device: torch.device) -> bool:
    """The interpreter counts as one, and so covers the widest kernels."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] == 9


def launch_in_parts(
    function: Any,
    programs: int,
    steps: int,
    inputs: Sequence[Any],
    sums: Sequence[Tensor | None],
    fewest_parts: int = 1,
    **options: Any,
) -> None:
    """Call function(*inputs, *sums), whose `programs` each add up `steps` steps, on a grid of (programs, parts).

    Each of the sums that it sees is [parts, ...], for `store_sum`, and `own_steps` tells a part which steps to take.
    An entry that the function leaves unwritten ends up undefined.
    """
    wanted = PROGRAMS_PER_MULTIPROCESSOR * multiprocessors(inputs[0].device) // programs
    parts = divide_up(steps, max(FEWEST_STEPS, divide_up(steps, max(fewest_parts, wanted))))
    if parts == 1:
        launch(function, (programs, 1), *inputs, *sums, **options)
        return
    partial = [out if out is None else out.new_empty(parts, *out.shape, dtype=wide_dtype(out)) for out in sums]
    disguised = [terms if out is None or terms is None else terms.view(out.dtype) for out, terms in zip(sums, partial)]
    launch(function, (programs, parts), *inputs, *disguised, **options)
    for out, terms in zip(sums, partial):
        if out is None or terms is None:
            continue
        if out.dtype == terms.dtype:
            torch.sum(terms, 0, out=out)
        else:
            out.copy_(terms.sum(0))


@triton.jit
def own_part() -> tl.tensor:
    return tl.program_id(1).to(tl.int64)


@triton.jit
def store_sum(sums: tl.tensor, offsets: tl.tensor, t: tl.tensor, mask: tl.tensor) -> None:
    """Several parts' sums are wide whatever the pointer's type says, so that one kernel serves any number of parts."""
    if sums.dtype.element_ty == t.dtype:  # noqa: SIM114 - this test is decided at compile time
        tl.store(sums + offsets, t, mask)
    elif tl.num_programs(1) == 1:
        tl.store(sums + offsets, t, mask)
    else:
        tl.store(sums.to(tl.pointer_type(t.dtype)) + offsets, t, mask)


@triton.jit
def own_steps(steps: tl.tensor) -> tuple:
    share = tl.cdiv(steps, tl.num_programs(1))
    begin, end = tl.program_id(1) * share, tl.minimum((tl.program_id(1) + 1) * share, steps)
    tl.assume(begin < end)  # spares the path around the loop, and the registers that it holds
    return begin, end
