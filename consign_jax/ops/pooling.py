"""Max-pooling without XLA's slow select-and-scatter gradient."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def max_pool(
    x: Float[Array, "R T H W C"], window: tuple[int, int, int], stride: tuple[int, int, int]
) -> Array:
    """Pools non-negative `x`, one axis at a time, with half a window of padding. Ties share the gradient."""
    for axis, (size, step) in enumerate(zip(window, stride, strict=True), start=1):
        length = x.shape[axis]
        padded = jnp.pad(x, [(size // 2,) * 2 if a == axis else (0, 0) for a in range(x.ndim)])
        shifts = [lax.slice_in_dim(padded, shift, shift + length, step, axis) for shift in range(size)]
        x = functools.reduce(jnp.maximum, shifts)
    return x
