"""Computes the paper's 443 keypoint features, as docs/method.md reconstructs them, and features of any other points."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from consign_jax.ops.body_parts import HAND_BONES
from consign_jax.ops.packing import clip_windows

# The points are numbered as in MediaPipe Pose, whose landmarks 1 to 22 are our joints 0 to 21.
_BODY_BONES = np.array([
    (1, 2), (2, 3), (3, 7), (4, 5), (5, 6), (6, 8), (1, 4), (9, 10), (11, 12), (11, 13),
    (13, 15), (15, 17), (15, 19), (15, 21), (12, 14), (14, 16), (16, 18), (16, 20), (16, 22),
]) - 1  # fmt: skip
_PALMS = np.array([(15, 17, 19), (16, 18, 20)]) - 1
_SHOULDERS, _ELBOWS, _WRISTS = np.array([(11, 12), (13, 14), (15, 16)]) - 1
_HAND_BONES = np.array(HAND_BONES)
_FINGERTIPS = np.arange(4, 21, 4)
# _SLOW is a slow movement over one frame, and _NEAR is a distance too small to have a direction. Both are in halves of
# the frame's height.
_SLOW, _NEAR = 0.012, 0.05


def skeleton_features(joints: Float[Array, "R T 64 3"]) -> Float[Array, "R T 443"]:
    """Returns positions, bone lengths, bone offsets and distances. A feature that needs a missing joint is NaN."""
    body, left, right = jnp.split(joints, [22, 43], axis=2)
    palms = body[:, :, _PALMS].mean(3)
    pairs = jnp.stack([palms, body[:, :, _ELBOWS], body[:, :, _WRISTS]], 2)
    spans = jnp.concatenate([pairs[:, :, :, 0] - pairs[:, :, :, 1], palms - body[:, :, _SHOULDERS]], 2)
    parts = [_part(body, _BODY_BONES, spans)]
    parts += [_part(hand, _HAND_BONES, hand[:, :, _FINGERTIPS] - hand[:, :, :1]) for hand in (left, right)]
    return jnp.concatenate(parts, -1)


def track_features(joints: Float[Array, "R T K 3"], slots: Int[Array, "R T"]) -> Float[Array, "R T F"]:
    """Returns features of points whose meaning is unknown: each one's position, motion and offset to the next point."""
    flat = joints.reshape(*joints.shape[:2], -1)
    has_previous = clip_windows(jnp.ones_like(flat[..., :1]), slots, 3)[:, :, 0] > 0
    moves = jnp.where(has_previous, flat - clip_windows(flat, slots, 3)[:, :, 0], jnp.nan).reshape(joints.shape)
    offsets = jnp.roll(joints, -1, axis=2) - joints
    distances = _length(offsets)[..., None]
    # Small movements tell signs apart as much as large ones do, so speed is put on a nearly logarithmic scale.
    motion = jnp.arcsinh(jnp.concatenate([moves, _length(moves)[..., None]], -1) / _SLOW)
    pieces = [joints, motion, offsets, distances, offsets / (distances + _NEAR)]
    return jnp.concatenate(pieces, -1).reshape(*joints.shape[:2], -1)


def _part(joints: Array, bones: np.ndarray, spans: Array) -> Array:
    offsets = joints[:, :, bones[:, 1]] - joints[:, :, bones[:, 0]]
    pieces = (joints, _length(offsets), offsets, _length(spans))
    return jnp.concatenate([piece.reshape(*joints.shape[:2], -1) for piece in pieces], -1)


def _length(offsets: Array) -> Array:
    """Returns the length of each offset. If the layout has no depth, it is measured in the image plane."""
    return jnp.sqrt(offsets[..., 0] ** 2 + offsets[..., 1] ** 2 + (jnp.nan_to_num(offsets[..., 2:]) ** 2).sum(-1))
