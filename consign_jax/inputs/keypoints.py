"""A vector of features for each frame, computed from its keypoints. A missing value is NaN."""

from jaxtyping import Array, Float

from consign_jax.models.inputs import InputKind, Scene
from consign_jax.ops.pose_features import skeleton_features, track_features
from consign_jax.parts import register_input
from consign_jax.types import SKELETON_LAYOUTS


@register_input("keypoints")
class KeypointFeatures(InputKind):
    source = "joints"

    def __call__(self, x: Float[Array, "R T J 3"], scene: Scene) -> Float[Array, "R T F"]:
        joints, is_skeleton = scene.joints(x), scene.preprocessing.keypoint_count in SKELETON_LAYOUTS
        return skeleton_features(joints) if is_skeleton else track_features(joints, scene.slots)
