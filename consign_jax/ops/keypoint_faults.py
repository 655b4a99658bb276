"""Imitates the faults of a keypoint tracker for training, and mends the short gaps that a real tracker leaves."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from consign_jax.config import AugmentConfig
from consign_jax.ops.body_parts import HAND_POINTS, PointOrder
from consign_jax.ops.packing import per_position
from consign_jax.types import STRIDE

# The thumb is finger 1 and the little finger is finger 5. The wrist and the knuckles are 0, and belong to no finger.
_FINGER_OF_POINT = np.array([0, *((joint + 3) // 4 * (joint % 4 != 1) for joint in range(1, HAND_POINTS))])
# A part of the signer is lost for this many frames at a time.
_LOST_FRAMES = 2 * STRIDE


def disturb_keypoints(key: Array, points: Float[Array, "R T K axes"], config: AugmentConfig) -> Array:
    """Adds jitter in each frame, and drops random points for a whole step."""
    noise_key, dropout_key = jax.random.split(key)
    if config.keypoint_noise:
        points += 2 * config.keypoint_noise * jax.random.normal(noise_key, points.shape)
    if config.keypoint_dropout:
        lost = _spans(dropout_key, config.keypoint_dropout, points.shape[:3], STRIDE)
        points = jnp.where(lost[..., None], jnp.nan, points)
    return points


def disturb_parts(
    key: Array, points: Float[Array, "R T K axes"], slots: Int[Array, "R T"], order: PointOrder, config: AugmentConfig
) -> Array:
    """Distorts each hand for a whole clip. For short stretches, it swaps the hands or loses a hand or a finger."""
    rows, frames, _, axes = points.shape
    shape_key, swap_key, hand_key, rest_key = jax.random.split(key, 4)
    hands = points[:, :, order.hands].reshape(rows, frames, 2, HAND_POINTS, axes)
    if config.hand_distortion:
        hands = _distorted(shape_key, hands, slots, config.hand_distortion)
    if config.hand_swap:
        swapped = _spans(swap_key, config.hand_swap, (rows, frames), _LOST_FRAMES)
        hands = jnp.where(swapped[..., None, None, None], hands[:, :, ::-1], hands)
    if share := config.part_dropout:
        # Entry 0 stands for the whole hand, and the others for its fingers.
        chosen = _spans(hand_key, share, (rows, frames, 2, 6), _LOST_FRAMES)
        lost = chosen[..., :1] | chosen[..., _FINGER_OF_POINT]
        hands = jnp.where(lost[..., None], jnp.nan, hands)
        points = jnp.where(_spans(rest_key, share, (rows, frames, 1, 1), _LOST_FRAMES), jnp.nan, points)
    return points.at[:, :, order.hands].set(hands.reshape(rows, frames, -1, axes))


def bridge_gaps(points: Float[Array, "R T K axes"], slots: Int[Array, "R T"], longest: int) -> Array:
    """Fills each gap of up to `longest` frames in a point's track with a straight line between the gap's two ends."""
    found, frames = jnp.isfinite(points[..., 0]), points.shape[1]
    now = jnp.arange(frames)[:, None]
    before = jax.lax.cummax(jnp.where(found, now, 0), axis=1)
    after = jax.lax.cummin(jnp.where(found, now, frames - 1), axis=1, reverse=True)
    first, last = (jnp.take_along_axis(points, end[..., None], axis=1, mode="clip") for end in (before, after))
    first_slot, last_slot = (jnp.take_along_axis(slots[..., None], end, axis=1, mode="clip") for end in (before, after))
    is_short = (
        ~found & (after - before <= longest + 1) & (first_slot == slots[..., None]) & (last_slot == slots[..., None])
    )
    progress = (now - before) / jnp.maximum(after - before, 1)
    return jnp.where(is_short[..., None], first + progress[..., None] * (last - first), points)


def _distorted(key: Array, hands: Float[Array, "R T 2 21 axes"], slots: Int[Array, "R T"], strength: float) -> Array:
    """Turns, shears and scales each hand about its wrist, as if another signer held it a little differently."""
    draws = jax.random.uniform(key, (*slots.shape, 2, 1, 2, 3), minval=-strength, maxval=strength)
    change, flat = per_position(draws, slots), hands[..., :2]
    from_wrist = flat - flat[:, :, :, :1]
    reach = jnp.linalg.norm(from_wrist[:, :, :, 9:10], axis=-1, keepdims=True)
    moved = change[..., 0] * from_wrist[..., :1] + change[..., 1] * from_wrist[..., 1:] + change[..., 2] * 2 * reach
    return hands.at[..., :2].add(jnp.nan_to_num(moved))


def _spans(key: Array, share: float, shape: tuple[int, ...], frames: int) -> Bool[Array, "R T ..."]:
    """Chooses stretches of `frames` frames at random, which cover about `share` of the time."""
    chosen = jax.random.bernoulli(key, share, (shape[0], -(-shape[1] // frames), *shape[2:]))
    return jnp.repeat(chosen, frames, axis=1)[:, : shape[1]]
