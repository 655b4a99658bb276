"""The parts of the signer's skeleton, by their names."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from consign_jax.models.inputs import InputKind, Scene
from consign_jax.ops.skeleton import Part, skeleton_parts
from consign_jax.parts import register_input


@register_input("skeleton")
class Skeleton(InputKind):
    source = "points"

    def __call__(self, x: Float[Array, "R T K 2"], scene: Scene) -> dict[str, Part]:
        settings = scene.preprocessing
        return skeleton_parts(scene.points(x) * jnp.array([settings.aspect, 1]), scene.slots, settings.keypoint_count)
