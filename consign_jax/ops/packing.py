"""Operations on packed rows, which track the clip that each position belongs to."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

PADDING = -1


def clip_slots(starts: Int[Array, "R M"], lengths: Int[Array, "R M"], size: int) -> Int[Array, "R T"]:
    """Returns each position's slot in its row, or PADDING where there is no clip."""
    offset = jnp.arange(size)[:, None] - starts[:, None]
    inside = (offset >= 0) & (offset < lengths[:, None])
    return jnp.where(inside.any(-1), inside.argmax(-1), PADDING)


def per_position(values: Array, slots: Int[Array, "R T"]) -> Array:
    """Spreads per-clip values `[R, M, ...]` to positions `[R, T, ...]`. Padding gets the first slot's value."""
    index = jnp.maximum(slots, 0).reshape(slots.shape + (1,) * (values.ndim - 2))
    return jnp.take_along_axis(values, index, axis=1, mode="clip")


def clip_positions(starts: Int[Array, "R M"], slots: Int[Array, "R T"]) -> Int[Array, "R T"]:
    """Returns each position's distance from the start of its clip."""
    return jnp.arange(slots.shape[1]) - per_position(starts, slots)


def zero_padding(x: Array, mask: Bool[Array, "R T"], fill: float = 0) -> Array:
    """Sets `x[R, T, ...]` to `fill` where `mask` is False. It selects, since multiplying would let NaN through."""
    return jnp.where(mask.reshape(mask.shape + (1,) * (x.ndim - 2)), x, jnp.array(fill, x.dtype))


def clip_windows(x: Float[Array, "R T D"], slots: Int[Array, "R T"], size: int) -> Float[Array, "R T size D"]:
    """Returns a window of `size` positions around each position, with zeros where the window leaves the clip."""
    neighbour_slots = _neighbours(slots[..., None], size, PADDING)
    same_clip = (neighbour_slots == slots[..., None, None]) & (neighbour_slots != PADDING)
    return jnp.where(same_clip, _neighbours(x, size, 0), 0)


def clip_taps(x: Array, slots: Int[Array, "R T"], size: int, stride: int = 1) -> Array:
    """Does what `clip_windows` does for every `stride`th position of `x[R, T, ..., C]`, for a short window.

    The window's positions are joined along the last axis.
    """
    reach, own = (size // 2, size // 2), slots[:, ::stride]
    x = jnp.pad(x, [(0, 0), reach] + [(0, 0)] * (x.ndim - 2))
    padded_slots = jnp.pad(slots, [(0, 0), reach], constant_values=PADDING)
    taps = (jnp.s_[:, first : first + slots.shape[1] : stride] for first in range(size))
    return jnp.concatenate([zero_padding(x[tap], (padded_slots[tap] == own) & (own != PADDING)) for tap in taps], -1)


def _neighbours(x: Array, size: int, fill: int) -> Array:
    """Returns a window of `size` positions around each position, without a gather or a scatter.

    A row is repeated end to end, and then read back as rows that are one position longer. Each of those starts one
    position later than the one before.
    """
    rows, length, width = x.shape
    padded = jnp.pad(x, [(0, 0), (size // 2, size // 2), (0, 0)], constant_values=fill)
    longer = padded.shape[1] + 1
    skewed = jnp.tile(padded, (1, size + 1, 1))[:, : size * longer].reshape(rows, size, longer, width)
    return skewed[:, :, :length].swapaxes(1, 2)
