"""Optical flow: the velocity's x, y and magnitude, in halves of the frame's side per second."""

from jaxtyping import Array, Float, UInt8

from consign_jax.models.inputs import InputKind, Scene
from consign_jax.ops.augment import view_flow
from consign_jax.parts import register_input


@register_input("flow")
class Flow(InputKind):
    source = "flow"

    def __call__(self, x: UInt8[Array, "R T h w 2"], scene: Scene) -> Float[Array, "R T H W 3"]:
        return view_flow(x, scene.view, scene.config.image_size, scene.speeds * scene.preprocessing.fps, scene.dtype)
