"""Batch norm and ReLU over maps, written to make as few passes over memory as possible.

These operations cost more memory traffic than the convolutions do. Their derivatives are written in forward mode, so
that `jax.jvp` works, and in the form whose transpose is the backward pass that we want.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from consign_jax.ops.packing import zero_padding


class Moments(NamedTuple):
    """The mean and the mean square of each channel over the real positions, and the number of those positions."""

    mean: Float[Array, "C"]
    mean_square: Float[Array, "C"]
    positions: Float[Array, ""]


def widened(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@functools.partial(jax.jit, static_argnums=2)
def moments(x: Float[Array, "R T ... C"], mask: Bool[Array, "R T"], pooled: bool = False) -> Moments:
    """Returns the moments of `x` over the frames that `mask` marks.

    Set `pooled` if `x` is also pooled to half its height and width. The sums and the pool then share one pass over it.
    """
    count = mask.sum(dtype=jnp.float32) * math.prod(x.shape[2:-1])
    mean, square = (total / jnp.maximum(count, 1) for total in _sums(x, mask, pooled))
    return Moments(mean, square, count)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _sums(x: Array, mask: Array, pooled: bool) -> tuple[Array, ...]:
    """Returns each channel's sum of values and its sum of squares."""
    parts, pixels = [x], tuple(range(2, x.ndim - 1))
    if pooled and x.shape[2] % 2 == x.shape[3] % 2 == 0:
        # XLA puts a sum in the pool's kernel if what it sums has the pool's shape.
        parts = [x[:, :, down::2, across::2] for down in range(2) for across in range(2)]
    wide = list(map(widened, parts))
    totals = (functools.reduce(lax.add, terms) for terms in (wide, [y * y for y in wide]))
    # Without the barrier, XLA would fuse what follows into one of the sums, and give the other a pass of its own.
    by_frame = jnp.stack(lax.optimization_barrier([total.sum(pixels) for total in totals]), 2)
    return jnp.unstack(zero_padding(by_frame, mask).sum((0, 1)))


@_sums.defjvp
def _sums_derivative(pooled: bool, primals: tuple[Array, Array], tangents: tuple) -> tuple[tuple, tuple]:
    (x, mask), change = primals, widened(zero_padding(tangents[0], primals[1]))
    axes = tuple(range(x.ndim - 1))
    return _sums(x, mask, pooled), (change.sum(axes), 2 * (widened(x) * change).sum(axes))


class Normalized(NamedTuple):
    """Stands for `values * gain + shift`, with zero in masked frames.

    That result is never stored. Each pass that needs it computes it.
    """

    values: Float[Array, "R T ... C"]
    gain: Float[Array, "C"]
    shift: Float[Array, "C"]
    mask: Bool[Array, "R T"]

    @jax.jit
    def computed(self) -> Array:
        return zero_padding(_scaled(self), self.mask)

    @jax.jit
    def relu(self) -> Array:
        return _normalized_relu(self)

    @jax.jit
    def added_relu(self, skip: Array) -> Array:
        """Adds `skip` and then applies ReLU, as at the end of a residual block."""
        return _added_relu(self, skip)

    def split(self, starts: list[int]) -> list["Normalized"]:
        """Splits the channels into parts, with a new part at each index in `starts`."""
        parts = (jnp.split(x, starts, -1) for x in (self.values, self.gain, self.shift))
        return [Normalized(values, gain, shift, self.mask) for values, gain, shift in zip(*parts, strict=True)]


@jax.custom_jvp
def _scaled(x: Normalized) -> Array:
    return (widened(x.values) * x.gain + x.shift).astype(x.values.dtype)


@_scaled.defjvp
def _scaled_derivative(primals: tuple[Normalized], tangents: tuple[Normalized]) -> tuple[Array, Array]:
    return _scaled(*primals), functools.reduce(lax.add, _changes(*primals, *tangents))


def _changes(x: Normalized, change: Normalized) -> list[Array]:
    """Returns what the changes of the gain, the shift and the values each add to the change of the result."""
    shift = jnp.broadcast_to(change.shift, x.values.shape)
    terms = (widened(x.values) * change.gain, shift, widened(change.values) * x.gain)
    return [term.astype(x.values.dtype) for term in terms]


@jax.custom_jvp
def _normalized_relu(x: Normalized) -> Array:
    return zero_padding(jnp.maximum(_scaled(x), 0), x.mask)


@_normalized_relu.defjvp
def _normalized_relu_derivative(primals: tuple[Normalized], tangents: tuple[Normalized]) -> tuple[Array, Array]:
    """Gives a backward pass that reads the values twice: for the gain's and shift's gradients, and for their own.

    Each term works out for itself which units are active. The barriers hide from XLA that the terms agree on this,
    because it would otherwise store the answer.
    """
    (x,), terms = primals, []
    factors = (x.gain, x.shift)
    for term in _changes(x, *tangents):
        gain, shift = factors = lax.optimization_barrier(factors)
        terms.append(jnp.where(zero_padding(widened(x.values) * gain + shift > 0, x.mask), term, 0))
    return _normalized_relu(x), functools.reduce(lax.add, terms)


@jax.custom_jvp
def _added_relu(x: Normalized, skip: Array) -> Array:
    return zero_padding(jnp.maximum(_scaled(x) + skip, 0), x.mask)


@_added_relu.defjvp
def _added_relu_derivative(
    primals: tuple[Normalized, Array], tangents: tuple[Normalized, Array]
) -> tuple[Array, Array]:
    """Works like `_normalized_relu_derivative`, but reads from the result which units are active.

    The pass that sums the gradients of the gain and the shift also stores the gradient of `skip`.
    """
    y = lax.optimization_barrier(_added_relu(*primals))
    *of_factors, of_values = _changes(primals[0], tangents[0])
    zero, terms = jnp.zeros((), y.dtype), []
    for term in (*of_factors, lax.optimization_barrier(of_values + tangents[1])):
        zero = lax.optimization_barrier(zero)
        terms.append(jnp.where(y > zero, term, 0))
    return y, functools.reduce(lax.add, terms)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Applies ReLU. Its gradient reads the result, which the next layer keeps anyway, so `x` is never stored."""
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = lax.optimization_barrier(relu(*primals))
    return y, jnp.where(y > 0, tangents[0], 0)
