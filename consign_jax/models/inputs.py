"""Turns a packed batch into each stream's input: resized for the model and, in training, augmented."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.config import AugmentConfig, ModelConfig, Preprocessing
from consign_jax.ops.augment import disturb_keypoints, random_view, view_flow, view_frames, view_joints, view_points
from consign_jax.ops.heatmaps import Heatmaps, gaussian_heatmaps
from consign_jax.ops.packing import clip_positions, clip_slots, per_position
from consign_jax.ops.pose_features import skeleton_features, track_features
from consign_jax.ops.sharding import whole_rows
from consign_jax.types import SKELETON_LAYOUTS, Batch


class Inputs(NamedTuple):
    """What the encoders read: R rows of T frames, in which clips lie end to end. A model needs only its own fields.

    For ConSignformer, clips start and end on multiples of 4 frames, with at least 4 frames of -1 between them.
    For one whole clip in each row, `slots` is all zeros.
    """

    slots: Int[Array, "R T"]  # each frame's clip within its row, or -1
    rgb: Float[Array, "R T H W 3"] | None = None  # Values run from 0 to 1.
    heatmap: Heatmaps | None = None
    keypoints: Float[Array, "R T F"] | None = None  # A missing value is NaN.
    features: Float[Array, "R T F"] | None = None
    # The velocity's x, y and magnitude, in halves of the frame's side per second.
    flow: Float[Array, "R T H W 3"] | None = None
    positions: Int[Array, "R T"] | None = None  # each frame's number in its clip


def model_inputs(
    batch: Batch,
    config: ModelConfig,
    preprocessing: Preprocessing,
    dtype: DTypeLike,
    augmentation: tuple[Array, AugmentConfig] | None = None,
) -> Inputs:
    """Returns the model's inputs for a batch. To augment them, pass a random key and settings as `augmentation`."""
    slots = whole_rows(clip_slots(batch.starts, batch.lengths, batch.row_frames))
    view, points, joints = None, batch.points, batch.joints
    if augmentation is not None:
        key, settings = augmentation
        view_key, noise_key = jax.random.split(key)
        view = random_view(view_key, slots, batch.starts.shape[1], preprocessing.aspect, settings)
        if points is not None:
            points = disturb_keypoints(noise_key, view_points(points, view), settings)
        if joints is not None:
            joints = disturb_keypoints(noise_key, view_joints(joints, view, preprocessing.aspect), settings)

    rgb = flow = heatmap = features = None
    if batch.frames is not None:
        rgb = view_frames(batch.frames, view, config.image_size, dtype)
    if batch.flow is not None:
        speeds = jnp.ones(slots.shape) if batch.speeds is None else per_position(batch.speeds, slots)
        flow = view_flow(batch.flow, view, config.image_size, speeds * preprocessing.fps, dtype)
    if points is not None:
        heatmap = gaussian_heatmaps(points, config.heatmap_size, config.heatmap_sigma, dtype)
    if joints is not None:
        is_skeleton = preprocessing.keypoint_count in SKELETON_LAYOUTS
        features = skeleton_features(joints) if is_skeleton else track_features(joints, slots)
    positions = clip_positions(batch.starts - (0 if batch.offsets is None else batch.offsets), slots)
    return Inputs(slots, rgb, heatmap, features, batch.features, flow, positions)
