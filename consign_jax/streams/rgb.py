"""The stream of colour frames."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from consign_jax.config import Config
from consign_jax.models.front_ends import VideoFrontEnd
from consign_jax.models.s3d import KINETICS_MEAN, KINETICS_STD, STEM
from consign_jax.parts import register_stream
from consign_jax.storage.pretrained import configured_s3d
from consign_jax.types import FlatVariables, ModulePath


@register_stream("rgb")
class RgbFrontEnd(VideoFrontEnd):
    frozen_stem: bool = False

    reads: ClassVar[str] = "rgb"

    @nn.compact
    def normalised(self, x: Float[Array, "R T H W 3"]) -> Array:
        # These are stored with the weights, because each published S3D expects its own.
        mean = self.variable("batch_stats", "pixel_mean", jnp.array, KINETICS_MEAN)
        std = self.variable("batch_stats", "pixel_std", jnp.array, KINETICS_STD)
        return ((x - mean.value) / std.value).astype(self.dtype)

    @nn.nowrap
    def frozen_modules(self) -> list[ModulePath]:
        return [(self.backbone, STEM)] if self.frozen_stem else []

    @nn.nowrap
    def starting_variables(self, config: Config) -> FlatVariables:
        variables, pixels = configured_s3d(config, self.backbone)
        return variables | {("batch_stats", name): value for name, value in pixels.items()}
