"""Colour frames, with values from 0 to 1."""

from jaxtyping import Array, Float

from consign_jax.models.inputs import InputKind, Scene
from consign_jax.ops.augment import view_frames
from consign_jax.parts import register_input
from consign_jax.types import Planes


@register_input("rgb")
class Rgb(InputKind):
    source = "frames"

    def __call__(self, x: Planes, scene: Scene) -> Float[Array, "R T H W 3"]:
        return view_frames(x, scene.view, scene.config.image_size, scene.dtype)
