"""Keypoints that are drawn as Gaussian heatmaps."""

from jaxtyping import Array, Float

from consign_jax.models.inputs import InputKind, Scene
from consign_jax.ops.heatmaps import Heatmaps, gaussian_heatmaps
from consign_jax.ops.sharding import split_in_time
from consign_jax.parts import register_input


@register_input("heatmap")
class Heatmap(InputKind):
    source = "points"

    def __call__(self, x: Float[Array, "R T K 2"], scene: Scene) -> Heatmaps:
        points = split_in_time(scene.points(x))
        return gaussian_heatmaps(points, scene.config.heatmap_size, scene.config.heatmap_sigma, scene.dtype)
