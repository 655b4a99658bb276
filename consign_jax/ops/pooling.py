"""Max-pooling without XLA's slow select-and-scatter gradient."""

import functools
from collections.abc import Iterable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def max_pool(x: Float[Array, "R T H W C"], window: tuple[int, int, int], stride: tuple[int, int, int]) -> Array:
    """Pools non-negative `x` with half a window of padding, one axis at a time.

    The last axis goes first, so that a tie's gradient goes to the window's first maximum, as in PyTorch.
    """
    for axis in (3, 2, 1):
        size, step, length = window[axis - 1], stride[axis - 1], x.shape[axis]
        padded = jnp.pad(x, [(size // 2,) * 2 if a == axis else (0, 0) for a in range(x.ndim)])
        x = first_maximum(lax.slice_in_dim(padded, shift, shift + length, step, axis) for shift in range(size))
    return x


def first_maximum(arrays: Iterable[Array]) -> Array:
    """The elementwise maximum, by selection.

    The gradients of `max` and `maximum` look for the input that equals the result. XLA may compute that input
    again with other rounding, and then the gradient is lost or NaN.
    """
    return functools.reduce(lambda best, other: jnp.where(other > best, other, best), arrays)
