"""Turns a packed batch into the inputs that a model reads: resized for the model and, in training, augmented."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.config import AugmentConfig, ModelConfig, Preprocessing
from consign_jax.ops.augment import View, random_view, swap_sides, view_joints, view_points
from consign_jax.ops.body_parts import PointOrder, order_of_joints, order_of_points
from consign_jax.ops.keypoint_faults import bridge_gaps, disturb_keypoints, disturb_parts
from consign_jax.ops.packing import clip_positions, clip_slots, per_position
from consign_jax.ops.sharding import whole_rows
from consign_jax.parts import INPUTS
from consign_jax.types import SKELETON_LAYOUTS, Batch


class Inputs(NamedTuple):
    """What the encoders read: R rows of T frames, in which clips lie end to end.

    For ConSignformer, clips start and end on multiples of 4 frames, with at least 4 frames of -1 between them.
    For one whole clip in each row, `slots` is all zeros.
    """

    slots: Int[Array, "R T"]  # each frame's clip within its row, or -1
    arrays: Mapping[str, Any]  # Maps each kind of input that the model reads, such as "rgb", to `[R, T, ...]`.
    positions: Int[Array, "R T"] | None = None  # each frame's number in its clip


@dataclass(frozen=True)
class Scene:
    """What all inputs of one batch share, so that a clip's pixels and its keypoints are changed alike."""

    slots: Int[Array, "R T"]
    speeds: Float[Array, "R T"]  # how many of a clip's own frames pass for each frame here
    config: ModelConfig
    preprocessing: Preprocessing
    dtype: DTypeLike
    # Outside training, these two are None.
    view: View | None = None
    augmentation: tuple[Array, AugmentConfig] | None = None  # a random key, and the settings

    def points(self, stored: Float[Array, "R T K 2"]) -> Array:
        """Returns a batch's "points" as the model is to see them."""
        points = self._bridged(stored)
        moved = points if self.view is None else view_points(points, self.view)
        return self._disturbed(moved, order_of_points(self.preprocessing.keypoint_count))

    def joints(self, stored: Float[Array, "R T J 3"]) -> Array:
        """Returns a batch's "joints" as the model is to see them."""
        joints = self._bridged(stored)
        moved = joints if self.view is None else view_joints(joints, self.view, self.preprocessing.aspect)
        return self._disturbed(moved, order_of_joints(self.preprocessing.keypoint_count))

    def _bridged(self, stored: Array) -> Array:
        longest = round(self.config.longest_gap * self.preprocessing.fps)
        return bridge_gaps(whole_rows(stored), self.slots, longest) if longest else whole_rows(stored)

    def _disturbed(self, points: Array, order: PointOrder | None) -> Array:
        if self.view is None or self.augmentation is None:
            return points
        key, settings = self.augmentation
        if order is not None:
            points = swap_sides(points, self.view, order)
            points = disturb_parts(jax.random.fold_in(key, 1), points, self.slots, order, settings)
        return disturb_keypoints(key, points, settings)


class InputKind(ABC):
    """The base class of a kind of input. A stream names the kind that it reads in its `reads`."""

    source: ClassVar[str]  # This is the array of `Batch.arrays` that the input is made from.

    @abstractmethod
    def __call__(self, x: Any, scene: Scene) -> Any:
        """Returns the input for the source's array `x`, as an array `[R, T, ...]` or a tree of them."""


def model_inputs(
    batch: Batch,
    config: ModelConfig,
    preprocessing: Preprocessing,
    dtype: DTypeLike,
    augmentation: tuple[Array, AugmentConfig] | None = None,
    kinds: Iterable[str] | None = None,
) -> Inputs:
    """Returns the `kinds` of input for a batch, which are by default those that the model reads.

    To augment them, pass a random key and settings as `augmentation`.
    """
    slots, view = whole_rows(clip_slots(batch.starts, batch.lengths, batch.row_frames)), None
    if augmentation is not None:
        (view_key, noise_key), settings = jax.random.split(augmentation[0]), augmentation[1]
        # Nothing says what the mirror image of precomputed features, or of a plain set of points, would be.
        if preprocessing.feature_count or preprocessing.keypoint_count not in (None, *SKELETON_LAYOUTS):
            settings = settings.model_copy(update={"mirror": 0.0})
        view = random_view(view_key, slots, batch.starts.shape[1], preprocessing.aspect, settings)
        augmentation = (noise_key, settings)
    speeds = jnp.ones(slots.shape) if batch.speeds is None else per_position(batch.speeds, slots)
    scene = Scene(slots, speeds, config, preprocessing, dtype, view, augmentation)
    names = config.reads if kinds is None else kinds
    arrays = {name: INPUTS[name]()(batch.arrays[INPUTS[name].source], scene) for name in names}
    return Inputs(slots, arrays, clip_positions(batch.starts - (0 if batch.offsets is None else batch.offsets), slots))
