"""Resamples frames bilinearly. Without rotation this takes two small matrix products. Only rotation needs gathers."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped, UInt8

from consign_jax.ops.convolution import CHANNEL_GROUP
from consign_jax.types import Planes

# JPEG's colour matrix (ITU-T T.871). It gives red, green and blue from luma and the two chromas, with 128 subtracted
# from each.
_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]], np.float32)
_MIDDLE = 128


class Geometry(NamedTuple):
    """The output at position p shows the input at `matrix @ p + centre`, on frames that span -1 to 1.

    A position outside the frame takes the value at the frame's edge.
    """

    matrix: Float[Array, "R T 2 2"]
    centre: Float[Array, "R T 2"]
    turns: bool  # whether the view may rotate; if not, the matrices are diagonal


def planes_of(rgb: UInt8[Array, "R T H W 3"]) -> Planes:
    """Converts RGB frames to luma and chroma planes. Chroma stays at full size, and nothing is rounded."""
    channels = rgb.astype(jnp.float32) - _MIDDLE
    luma, *chroma = ((channels * weights).sum(-1) + _MIDDLE for weights in np.linalg.inv(_TO_RGB))
    return Planes(luma, jnp.stack(chroma, 2))


def sample_colours(planes: Planes, geometry: Geometry | None, size: int, dtype: DTypeLike) -> Float[Array, "R T S S 3"]:
    """Returns the resampled frames as RGB from 0 to 255. With no geometry, the frames are only resized."""
    frame = planes.luma.shape[2:]
    if geometry is not None and geometry.turns:
        pixels = jnp.round(_colours(planes, None, frame, dtype)).astype(jnp.uint8)
        return _gathered(pixels, geometry, size, lambda levels: levels)
    return _colours(planes, geometry, (size, size), dtype)


def sample_values(
    frames: UInt8[Array, "R T H W C"],
    geometry: Geometry | None,
    size: int,
    dtype: DTypeLike,
    value: Callable[[Array], Array],
) -> Float[Array, "R T S S C"]:
    """Resamples frames of bytes. `value` converts each byte to the number that it stands for before the blending."""
    if geometry is not None and geometry.turns:
        return _gathered(frames, geometry, size, value)

    def rounded(levels: Array) -> Array:
        return value(levels.astype(jnp.float32)).astype(dtype)

    return _resized(jnp.moveaxis(frames, -1, 2), rounded, frames.shape[2:4], geometry, (size, size)).astype(jnp.float32)


def _colours(planes: Planes, geometry: Geometry | None, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    def centred(levels: Array) -> Array:
        """Centres the levels on zero, where half precision holds them all exactly and rounds their blends least."""
        return levels.astype(dtype) - _MIDDLE

    frame, stacks = planes.luma.shape[2:], (planes.luma[:, :, None], planes.chroma)
    luma, chroma = (_resized(x, centred, frame, geometry, shape).astype(jnp.float32) for x in stacks)
    channels = (luma[..., 0], chroma[..., 0], chroma[..., 1])
    return jnp.clip(sum(x[..., None] * _TO_RGB[:, index] for index, x in enumerate(channels)) + _MIDDLE, 0, 255)


def _resized(
    planes: Shaped[Array, "R T C h w"],
    value: Callable[[Array], Array],
    frame: tuple[int, ...],
    geometry: Geometry | None,
    shape: tuple[int, ...],
) -> Float[Array, "R T y x C"]:
    """Resamples the planes to `shape`, blending the `value` of each level.

    The planes have the height and width that `frame` gives, or half of them.
    """
    # The planes are padded to whole groups here, or XLA would pad each product's operands in separate kernels.
    padded = value(jnp.pad(planes, [(0, 0)] * 3 + [(0, -length % CHANNEL_GROUP) for length in planes.shape[3:]]))

    def weights(axis: int) -> Float[Array, "... size stored"]:
        positions, length, stored = _centres(shape[axis]), frame[axis], planes.shape[3 + axis]
        if geometry is not None:
            positions = (
                geometry.matrix[..., 1 - axis, 1 - axis, None] * positions + geometry.centre[..., 1 - axis, None]
            )
        pixel, sources = _pixel(positions, length)[..., None], jnp.arange(padded.shape[3 + axis])
        if stored == length:
            return _blend(pixel, sources).astype(padded.dtype)
        # A JPEG decoder would first scale chroma up to the frame's size. One matrix does both that and the resampling.
        before, past = jnp.floor(pixel), pixel % 1
        lower, upper = (_blend(jnp.clip((at - 0.5) / 2, 0, stored - 1), sources) for at in (before, before + 1))
        return ((1 - past) * lower + past * upper).astype(padded.dtype)

    frames = "" if geometry is None else "rt"
    # In this order, each product sums over its operand's last axis, and nothing needs transposing in between.
    narrowed = jnp.einsum(f"{frames}xw,rtchw->rtxch", weights(1), padded)
    return jnp.einsum(f"{frames}yh,rtxch->rtyxc", weights(0), narrowed)


def _centres(size: int) -> Array:
    return (2 * jnp.arange(size, dtype=jnp.float32) + 1) / size - 1


def _pixel(position: Array, length: int) -> Array:
    return jnp.clip(((position + 1) * length - 1) / 2, 0, length - 1)


def _blend(pixel: Array, sources: Array) -> Array:
    return jnp.maximum(1 - jnp.abs(pixel - sources), 0)


def _gathered(
    frames: UInt8[Array, "R T H W C"], geometry: Geometry, size: int, value: Callable[[Array], Array]
) -> Array:
    rows, count, height, width, channels = frames.shape
    matrix, centre, centres = geometry.matrix[:, :, None, None], geometry.centre[:, :, None, None], _centres(size)
    x, y = jnp.moveaxis(matrix[..., 0] * centres[:, None] + matrix[..., 1] * centres[:, None, None] + centre, -1, 0)
    x, y = _pixel(x, width), _pixel(y, height)
    left, top = x.astype(jnp.int32), y.astype(jnp.int32)
    # One word per pixel makes each corner a single gather.
    shifts = 8 * jnp.arange(channels, dtype=jnp.uint32)
    words = (frames.astype(jnp.uint32) << shifts).sum(-1).reshape(rows, count, -1)

    def corner(down: int, right: int) -> Array:
        index = jnp.minimum(top + down, height - 1) * width + jnp.minimum(left + right, width - 1)
        word = jnp.take_along_axis(words, index.reshape(*index.shape[:2], -1), axis=2, mode="clip")
        word = word.reshape(rows, count, *index.shape[2:], 1)
        return value(((word >> shifts) & 255).astype(jnp.float32))

    across, down = (x - left)[..., None], (y - top)[..., None]
    upper = corner(0, 0) * (1 - across) + corner(0, 1) * across
    lower = corner(1, 0) * (1 - across) + corner(1, 1) * across
    return upper * (1 - down) + lower * down
