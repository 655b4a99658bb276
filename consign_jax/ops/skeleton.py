"""Describes each part of the signer by its shape, its place and its motion. A missing value is NaN.

A part's points are kept as one flat vector of x, y, x, y and so on, and are combined by products with constant
matrices. On a CPU, that is several times faster than working along an axis of length two.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from consign_jax.ops import body_parts
from consign_jax.ops.body_parts import HAND_POINTS, order_of_points
from consign_jax.ops.packing import PADDING
from consign_jax.ops.pose_features import track_features

BONES = {
    "hands": body_parts.HAND_BONES,
    "body": body_parts.BODY_BONES,
    "lips": body_parts.LIP_BONES,
    "face": body_parts.FACE_BONES,
}
# Lengths are measured in shoulder widths. If there are no shoulders, the hands give the unit: a hand's points usually
# lie this far from its centre.
_HAND_RADIUS = 0.17
# A slow movement over one frame. Faster ones are put on a nearly logarithmic scale.
_SLOW = 0.03
# A bone that is much shorter than this share of its hand's radius points at the camera, and has no clear direction.
_SHORT_BONE = 0.1
_TINY = 1e-4
# The wrist has no bone of its own, so it takes the line from the middle finger's knuckle.
_PARENTS = [9, *(parent for parent, _ in body_parts.HAND_BONES)]
_TO_BONES = np.kron(np.eye(HAND_POINTS) - np.eye(HAND_POINTS)[:, _PARENTS], np.eye(2))
_ADD_X_AND_Y = np.kron(np.eye(HAND_POINTS), np.ones((2, 2)))
# The left hand is mirrored, so that the weights that both hands share always see a right hand.
_AS_RIGHT_HANDS = np.array([[-1, 1], [1, 1]], np.float32)

Slots = Int[Array, "R T"]
Flat = Float[Array, "R T N 2P"]


class Part(NamedTuple):
    """A part of the signer. It has N copies, which share their weights: two for the hands, and otherwise one."""

    # Each of these has the same number of values for every point, point after point. The first has the x and y.
    by_point: tuple[Float[Array, "R T N _"], ...]
    whole: tuple[Float[Array, "R T N _"], ...] = ()  # These describe the part as a whole.


def skeleton_parts(points: Float[Array, "R T K 2"], slots: Slots, layout: int | None) -> dict[str, Part]:
    """Returns the parts that the layout has. The x and y of `points` must have the same unit.

    Where the signer stands in the frame, and how large they are, has no effect on a known layout.
    """

    def flat(which: slice, copies: int = 1) -> Flat:
        return points[:, :, which].reshape(*slots.shape, copies, -1)

    order = order_of_points(layout)
    if order is None:
        return {"tracks": Part((flat(slice(None)), track_features(points, slots)[:, :, None]))}
    shape, centre, radius = _apart(flat(order.hands, 2))
    origin, unit = (_clip_means(jnp.nanmean(x, 2, keepdims=True), slots) for x in (centre, radius / _HAND_RADIUS))
    has_body = points.shape[2] > 2 * HAND_POINTS
    if has_body:
        left, right = (points[:, :, body_parts.BODY.start + shoulder, None] for shoulder in body_parts.SHOULDERS)
        middle, width = _clip_means((left + right) / 2, slots), _clip_means(_length(left - right), slots)
        origin, unit = jnp.where(jnp.isnan(width), origin, middle), jnp.where(jnp.isnan(width), unit, width)
    unit = jnp.maximum(unit, _TINY)
    parts = {"hands": _hands(shape, (centre - origin) / unit, radius / unit, slots)}
    if has_body:
        body = (flat(body_parts.BODY) - jnp.tile(origin, body_parts.BODY.stop - body_parts.BODY.start)) / unit
        parts["body"] = Part((body, _motion(body, slots)))
        for name, which in (("lips", body_parts.LIPS), ("face", body_parts.FACE)):
            shape, centre, radius = _apart(flat(which))
            parts[name] = _part(shape, (centre - origin) / unit, radius / unit, slots)
    return parts


def _apart(points: Flat) -> tuple[Flat, Float[Array, "R T N 2"], Float[Array, "R T N 1"]]:
    """Separates a part's shape from its centre and its radius."""
    known, by_axis = jnp.isfinite(points), np.tile(np.eye(2), (points.shape[-1] // 2, 1))
    counts = _product(known, by_axis)
    centre = _product(jnp.where(known, points, 0), by_axis) / counts
    offsets = points - _product(centre, by_axis.T)
    radius = jnp.sqrt((jnp.where(known, offsets, 0) ** 2).sum(-1, keepdims=True) / counts[..., :1])
    return offsets / jnp.maximum(radius, _TINY), centre, radius


def _part(shape: Flat, centre: Array, radius: Array, slots: Slots) -> Part:
    moves = _motion(centre, slots)
    return Part((shape, jnp.clip(_change(shape, slots), -1, 1)), (centre, radius, moves, _length(moves)))


def _hands(shape: Flat, centre: Array, radius: Array, slots: Slots) -> Part:
    shape = shape * np.tile(_AS_RIGHT_HANDS, HAND_POINTS)
    by_point, whole = _part(shape, centre * _AS_RIGHT_HANDS, radius, slots)
    known = jnp.isfinite(shape)
    bones, has_both_ends = _product(jnp.where(known, shape, 0), _TO_BONES), _product(known, np.abs(_TO_BONES)) == 2
    directions = jnp.where(has_both_ends, bones / (jnp.sqrt(_product(bones**2, _ADD_X_AND_Y)) + _SHORT_BONE), jnp.nan)
    to_other = (centre[:, :, ::-1] - centre) * _AS_RIGHT_HANDS / _HAND_RADIUS
    return Part((*by_point, directions), (*whole, jnp.arcsinh(to_other), jnp.arcsinh(_length(to_other))))


def _motion(points: Array, slots: Slots) -> Array:
    return jnp.arcsinh(_change(points, slots) / _SLOW)


def _change(x: Float[Array, "R T N F"], slots: Slots) -> Array:
    """Returns the difference to the next frame, which is NaN at the end of a clip."""
    has_next = jnp.pad(slots[:, 1:] == slots[:, :-1], [(0, 0), (0, 1)])
    return jnp.where(has_next[..., None, None], jnp.roll(x, -1, axis=1) - x, jnp.nan)


def _clip_means(x: Float[Array, "R T 1 F"], slots: Slots) -> Array:
    """Gives each frame the mean of its clip's finite values, or NaN if there are none."""
    same_clip, values = slots[:, :, None] == slots[:, None], x[:, :, 0]
    known = jnp.isfinite(values) & (slots != PADDING)[..., None]
    return (_product(same_clip, jnp.where(known, values, 0)) / _product(same_clip, known))[:, :, None]


def _product(first: Array, second: Array | np.ndarray) -> Array:
    # A GPU would otherwise round the coordinates to about three digits.
    return jnp.matmul(first.astype(jnp.float32), second.astype(np.float32), precision="highest")


def _length(offsets: Float[Array, "... 2"]) -> Array:
    return jnp.sqrt(offsets[..., :1] ** 2 + offsets[..., 1:] ** 2)
