"""Max-pooling that records where each maximum was, so the backward pass needs neither the input nor a scatter."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from consign_jax.ops.packing import zero_padding

# The axes that run within a block in `[R, T, t, H, h, W, w, C]`, where each small letter is the length of a stride.
_WITHIN_BLOCK = (2, 4, 6)


class Window(NamedTuple):
    """A pooling window. Its size and its stride are given along time, height and width."""

    size: tuple[int, int, int]
    stride: tuple[int, int, int]
    rectified: bool = False  # Set this if no value is negative, which makes the values cheaper to compare.


@functools.partial(jax.jit, static_argnums=1)
def max_pool(x: Float[Array, "R T H W C"], window: Window, mask: Bool[Array, "R T"] | None = None) -> Array:
    """Pools with half a window of padding. A tie's gradient goes to the window's first maximum, as in PyTorch.

    Frames that `mask` marks False never win. Their own results are finite, and mean nothing.
    """
    return _pool(window, x, mask)


def first_maximum(arrays: Iterable[Array]) -> Array:
    """Returns the elementwise maximum of the arrays, computed with `where` so that its gradient is safe.

    The gradients of `max` and `maximum` look for the input that equals the result. XLA may compute that input
    again with other rounding, and then the gradient is lost or NaN.
    """
    return functools.reduce(lambda best, other: jnp.where(other > best, other, best), arrays)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _pool(window: Window, x: Array, mask: Array | None) -> Array:
    return functools.reduce(lax.max, _candidates(window, x, mask))


@_pool.defjvp
def _pool_derivative(window: Window, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # The barrier keeps XLA from finding the places again in the backward pass, from the far larger input.
    best, place = lax.optimization_barrier(_winners(window, *primals))
    return best, _at_places(window, tangents[0], place)


def _winners(window: Window, x: Array, mask: Array | None) -> tuple[Array, Int[Array, "..."]]:
    """Returns each window's largest value, and the first place in the window that holds it."""
    if x.dtype.itemsize > 2:
        best, *others = _candidates(window, x, mask)
        place = jnp.zeros(best.shape, jnp.int32)
        for index, other in enumerate(others, start=1):
            best, place = lax.max(other, best), lax.select(lax.gt(other, best), lax.full_like(place, index), place)
        return best, place

    # A half-precision value and its place fit in one word, and XLA keeps a plain chain of maxima in one kernel.
    if window.rectified:
        words = _candidates(window, _bits(x) << 8, mask)
    else:
        words = [(bits ^ ((bits >> 15) & 0x7FFF)) << 8 for bits in map(_bits, _candidates(window, x, mask))]
    largest = functools.reduce(lax.max, (lax.add(word, np.int32(255 - index)) for index, word in enumerate(words)))
    place = (~largest).astype(jnp.int8)
    if window.rectified:
        return lax.bitcast_convert_type((largest >> 8).astype(jnp.int16), x.dtype), place
    return _pool(window, x, mask), place


def _bits(x: Array) -> Array:
    """Returns the bits of 16-bit floats as integers. They sort as the floats do, but negative ones sort in reverse."""
    return lax.bitcast_convert_type(x, jnp.int16).astype(jnp.int32)


def _candidates(window: Window, x: Array, mask: Array | None) -> list[Array]:
    """Returns an array for each place in the window, which holds the value that every output finds at that place."""
    lowest: Any = (jnp.finfo if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo)(x.dtype).min
    taps = _taps(_padded(x, window.size, lowest), window.size, window.stride)
    if mask is None:
        return taps
    real = _taps(_padded(mask, window.size[:1], False), window.size[:1], window.stride[:1])
    return [zero_padding(tap, real[index * len(real) // len(taps)], lowest) for index, tap in enumerate(taps)]


def _at_places(window: Window, x: Array, place: Array) -> Array:
    """Returns each window's value at its `place`.

    It is written so that its transpose, the backward pass, reads only the few windows that cover each input.

    A block is the stretch of inputs that one stride covers. A window reaches at most into the blocks beside its own.
    """
    counts = list(zip(place.shape[1:4], window.stride, strict=True))
    spare = [(0, count * step - length) for (count, step), length in zip(counts, x.shape[1:4], strict=True)]
    blocks = jnp.pad(x, [(0, 0), *spare, (0, 0)]).reshape(len(x), *itertools.chain(*counts), -1)
    # Inverting the padded places makes XLA read all of them from that one array, and find none of them again.
    inverted = _taps(~_padded(place, window.size, -1), window.size, (1, 1, 1))
    all_offsets = itertools.product(*(range(size // 2, -(size // 2) - 1, -1) for size in window.size))
    terms = []
    for offsets, wanted in zip(all_offsets, inverted, strict=True):
        places = _places_in_block(window, offsets).astype(place.dtype)
        if (places >= 0).any():
            is_chosen = jnp.broadcast_to(lax.expand_dims(wanted, _WITHIN_BLOCK) == ~places, blocks.shape)
            chosen = lax.reduce_sum(lax.select(is_chosen, blocks, jnp.zeros_like(blocks)), _WITHIN_BLOCK)
            edges = [
                (size // 2 - offset, size // 2 + offset, 0) for offset, size in zip(offsets, window.size, strict=True)
            ]
            terms.append(lax.pad(chosen, np.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)]))
    start = (0, *(size // 2 for size in window.size), 0)
    return lax.slice(functools.reduce(lax.add, terms), start, np.add(start, place.shape).tolist())


def _places_in_block(window: Window, offsets: Sequence[int]) -> Int[np.ndarray, "1 1 t 1 h 1 w 1"]:
    """Returns the place in a window of each input of one block, or -2 for an input outside the window.

    The block lies at `offsets` from the window's own block.
    """
    along = np.indices(window.stride).T + np.multiply(offsets, window.stride) + np.array(window.size) // 2
    places = np.ravel_multi_index(tuple(along.T), window.size, mode="clip")
    return np.expand_dims(np.where(((along >= 0) & (along < window.size)).all(-1).T, places, -2), (0, 1, 3, 5, 7))


def _padded(x: Array, size: Sequence[int], fill: float) -> Array:
    margins = [(0, 0, 0), *((length // 2, length // 2, 0) for length in size)]
    return lax.pad(x, np.array(fill, x.dtype), margins + [(0, 0, 0)] * (x.ndim - len(margins)))


def _taps(padded: Array, size: Sequence[int], stride: Sequence[int]) -> list[Array]:
    rest = padded.ndim - 1 - len(size)
    lengths = [whole - length + 1 for whole, length in zip(padded.shape, (1, *size, *(1,) * rest), strict=True)]
    starts = [(0, *corner, *(0,) * rest) for corner in itertools.product(*map(range, size))]
    ends = [[at + length for at, length in zip(start, lengths, strict=True)] for start in starts]
    return [lax.slice(padded, start, end, (1, *stride, *(1,) * rest)) for start, end in zip(starts, ends, strict=True)]
