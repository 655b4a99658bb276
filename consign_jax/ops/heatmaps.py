"""Gaussian keypoint heatmaps. Each is stored as a row and a column, whose outer product is the map."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float


class Heatmaps(NamedTuple):
    vertical: Float[Array, "R T H C"]
    horizontal: Float[Array, "R T W C"]

    def draw(self) -> Float[Array, "R T H W C"]:
        return self.vertical[:, :, :, None] * self.horizontal[:, :, None]


def gaussian_heatmaps(points: Float[Array, "R T C 2"], size: int, sigma: float, dtype: DTypeLike) -> Heatmaps:
    """Returns a heatmap for each point, on a frame that spans -1 to 1.

    `sigma` is a fraction of the frame's side. A point that is NaN gets a map of zeros.
    """
    pixel_centres = (2 * jnp.arange(size)[:, None] + 1) / size - 1
    found = jnp.isfinite(points).all(-1)[:, :, None]

    def profile(centres: Array) -> Array:
        exponent = ((pixel_centres - centres[:, :, None]) / (2 * sigma)) ** 2 / 2
        # The far tail is cut so that no product is a denormal, which CPUs compute slowly.
        return jnp.where(found & (exponent < 20), jnp.exp(-exponent), 0).astype(dtype)

    return Heatmaps(profile(points[..., 1]), profile(points[..., 0]))
