"""Computes the moments of a convolution's output from its input, before the convolution runs.

The first convolution's output is the largest array of a step, and its input is small and needs no gradient. With the
moments known, the batch norm folds into the weights. The output is then written once, and no norm goes over it.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from consign_jax.ops.convolution import CHANNEL_GROUP
from consign_jax.ops.normalization import Moments, widened
from consign_jax.ops.sharding import stretches_of_a_row

# A tile is at most this many outputs wide. Larger tiles overlap less, but give more products that no patch needs.
_TILE_OUTPUTS = 8
# A separate sum is kept for each group of at most this many frames, which bounds the rounding error.
_SUMMED_FRAMES = 128


@functools.partial(jax.jit, static_argnums=3)
def output_moments(
    x: Float[Array, "R T H W C"], mask: Bool[Array, "R T"], kernel: Float[Array, "k k C O"], stride: int
) -> Moments:
    """Returns the moments of `spatial_conv(x, kernel, stride)`. Masked frames of `x` must be zero."""
    size, outputs = len(kernel), [-(-length // stride) for length in x.shape[2:4]]
    side = math.gcd(_TILE_OUTPUTS, *outputs)
    tiles = _tiles(x, [count // side for count in outputs], side * stride, (side - 1) * stride + size, size // 2)
    sums, products = _sums_and_products(tiles)
    # Each patch is a square region of a tile, so the sums over patches add up square regions of the sums over tiles.
    for axis in range(2):
        corners = [(slice(None),) * axis + (slice(start, start + size),) for start in range(0, side * stride, stride)]
        sums = functools.reduce(lax.add, (sums[corner] for corner in corners))
        products = functools.reduce(lax.add, (products[(*at, *(slice(None),) * (2 - axis), *at)] for at in corners))
    weights = widened(kernel).reshape(sums.size, -1)
    count = mask.sum(dtype=jnp.float32) * math.prod(outputs)
    projected = jnp.matmul(products.reshape(sums.size, -1), weights, precision="highest")
    mean, square = ((y * weights).sum(0) / jnp.maximum(count, 1) for y in (sums.reshape(-1, 1), projected))
    return Moments(mean, square, count)


def _tiles(x: Array, counts: list[int], step: int, span: int, margin: int) -> Float[Array, "R T h w span span C"]:
    """Cuts the frames into square tiles of side `span` that start `step` pixels apart.

    The tiles are built as a sum of padded slices of the frames, which XLA compiles into one kernel.
    """
    zero, reach = jnp.zeros((), x.dtype), (span - 1) // step
    edges = [
        (margin, (count + reach) * step - margin - has, 0) for count, has in zip(counts, x.shape[2:4], strict=True)
    ]
    padded = lax.pad(x, zero, [(0, 0, 0), (0, 0, 0), *edges, (0, 0, 0)])
    blocks = padded.reshape(*x.shape[:2], counts[0] + reach, step, counts[1] + reach, step, -1).swapaxes(3, 4)
    parts = []
    for down, across in itertools.product(range(reach + 1), repeat=2):
        places = [(block * step, span - (block + 1) * step, 0) for block in (down, across)]
        part = blocks[:, :, down : down + counts[0], across : across + counts[1]]
        parts.append(lax.pad(part, zero, [(0, 0, 0)] * 4 + places + [(0, 0, 0)]))
    return functools.reduce(lax.add, parts)


def _sums_and_products(tiles: Array) -> tuple[Float[Array, "span span C"], Float[Array, "span span C span span C"]]:
    """Returns the sum over all tiles of each value, and of the product of each pair of values.

    The last group of channels is filled up with ones, so that one matrix product gives both.
    """
    (rows, frames), shape = tiles.shape[:2], tiles.shape[4:]
    values = math.prod(shape)
    on_one_device = frames // math.gcd(frames, stretches_of_a_row())
    groups = tiles.reshape(rows, frames // math.gcd(on_one_device, _SUMMED_FRAMES), -1, values)
    groups = jnp.pad(groups, [(0, 0)] * 3 + [(0, CHANNEL_GROUP - values % CHANNEL_GROUP)], constant_values=1)
    wide = jnp.promote_types(tiles.dtype, jnp.float32)
    gram = jnp.einsum("rgnk,rgnl->rgkl", groups, groups, preferred_element_type=wide).sum((0, 1))
    # Without the barrier, XLA would sum the groups again for each slice that is taken.
    gram = lax.optimization_barrier(gram)
    return gram[-1, :values].reshape(shape), gram[:values, :values].reshape(*shape, *shape)
