"""The forest of baselines.py in JAX. Three forms take it whole, and two loop over blocks that stay in the cache."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array

# XLA reads the size of its thread pool when it first computes.
os.environ["PJRT_NPROC"] = str(torch.get_num_threads())
jax.config.update("jax_platforms", "cpu")

ROWS_PER_BLOCK = 64
REACHES_PER_BLOCK = 2**18
TOLERANCE = 1e-4


def _levels(nodes: Array, axis: int) -> list[Array]:
    depth = nodes.shape[axis].bit_length()
    return jnp.split(nodes, [2**level - 1 for level in range(1, depth)], axis)


def _reach(levels: list[Array], axis: int) -> Array:
    """From each level's logits, whose nodes lie along `axis`."""
    reach = jnp.ones_like(levels[0])
    for logits in levels:
        left = reach * jax.nn.sigmoid(logits)
        reach = jax.lax.collapse(jnp.stack([left, reach - left], axis + 1), axis, axis + 2)
    return reach


def _logits_with_rows_last(x: Array, weight: Array, bias: Array) -> Array:
    return (jax.lax.collapse(weight, 0, 2) @ x.T).reshape(*bias.shape, len(x)) + bias[..., None]


def _mix_with_rows_last(levels: list[Array], leaves: Array) -> Array:
    return (jax.lax.collapse(leaves, 0, 2).T @ jax.lax.collapse(_reach(levels, 1), 0, 2)).T / len(leaves)


def by_level(x: Array, weight: Array, bias: Array, leaves: Array) -> Array:
    logits = (x @ jax.lax.collapse(weight, 0, 2).T).reshape(len(x), *bias.shape) + bias
    return jax.lax.collapse(_reach(_levels(logits, 2), 2), 1, 3) @ jax.lax.collapse(leaves, 0, 2) / len(leaves)


def rows_last(x: Array, weight: Array, bias: Array, leaves: Array) -> Array:
    """Vectors run along the rows, so that the narrow levels fill them too."""
    return _mix_with_rows_last(_levels(_logits_with_rows_last(x, weight, bias), 1), leaves)


def product_per_level(x: Array, weight: Array, bias: Array, leaves: Array) -> Array:
    """Splits the parameters into levels, in place of the logits."""
    levels = [_logits_with_rows_last(x, *level) for level in zip(_levels(weight, 1), _levels(bias, 1))]
    return _mix_with_rows_last(levels, leaves)


def _blocks(array: Array, largest: int) -> Array:
    """Equal blocks along the first axis, the last filled up with zeros."""
    count = -(-len(array) // largest)
    padded = jnp.pad(array, [(0, -len(array) % count)] + [(0, 0)] * (array.ndim - 1))
    return padded.reshape(count, -1, *array.shape[1:])


def over_rows(x: Array, *parameters: Array) -> Array:
    """Backward works each block out again, as our kernels do."""
    out = jax.lax.map(jax.checkpoint(lambda rows: rows_last(rows, *parameters)), _blocks(x, ROWS_PER_BLOCK))
    return jax.lax.collapse(out, 0, 2)[: len(x)]


def over_trees(x: Array, weight: Array, bias: Array, leaves: Array) -> Array:
    def add(total: Array, block: list[Array]) -> tuple[Array, None]:
        return total + rows_last(x, *block) * len(block[0]), None

    trees, count, outputs = leaves.shape
    blocks = [_blocks(array, max(1, REACHES_PER_BLOCK // (count * len(x)))) for array in (weight, bias, leaves)]
    return jax.lax.scan(jax.checkpoint(add), jnp.zeros((len(x), outputs)), blocks)[0] / trees


def jitted(
    form: Callable[..., Array], ours: Callable[..., torch.Tensor], inputs: list[torch.Tensor], with_gradients: bool
) -> tuple[Callable[[], Any], int]:
    """Compiles a form, and checks it against `ours`. Returns what runs it to the end, and the bytes that it takes."""

    def run(grad: Array, *arrays: Array) -> list[Array]:
        if not with_gradients:
            return [form(*arrays)]
        out, backward = jax.vjp(form, *arrays)
        return [out, *backward(grad)]

    out = ours(*inputs)
    grad = torch.randn_like(out)
    expected = [out, *(torch.autograd.grad(out, inputs, grad) if with_gradients else ())]
    arrays = [jnp.array(tensor.detach().numpy()) for tensor in (grad, *inputs)]
    compiled = jax.jit(run).lower(*arrays).compile()
    for found, wanted in zip(compiled(*arrays), expected, strict=True):
        assert (torch.from_dlpack(found) - wanted).norm() <= TOLERANCE * wanted.norm()
    memory = compiled.memory_analysis()
    return lambda: jax.block_until_ready(compiled(*arrays)), memory.temp_size_in_bytes + memory.output_size_in_bytes
