"""Front ends turn a stream's frames into one vector for every four."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.config import ModelConfig
from consign_jax.models.layers import ClipConv, dense
from consign_jax.models.norm import MaskedBatchNorm, Standardize
from consign_jax.models.s3d import S3D
from consign_jax.ops.devices import whole_rows
from consign_jax.ops.heatmaps import Heatmaps
from consign_jax.ops.packing import PADDING

# The pixel statistics of Kinetics-400.
KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_STD = (0.22803, 0.22145, 0.216989)


class VideoFrontEnd(nn.Module):
    """S3D, spatial pooling and a linear layer. It also returns the maps that the pyramid reads."""

    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, x: Array | Heatmaps, slots: Int[Array, "R T"], *, train: bool
    ) -> tuple[Array, tuple[Array, ...]]:
        config = self.config
        if not isinstance(x, Heatmaps):
            # Stored with the weights, because each published S3D expects its own.
            mean = self.variable("batch_stats", "pixel_mean", jnp.array, KINETICS_MEAN)
            std = self.variable("batch_stats", "pixel_std", jnp.array, KINETICS_STD)
            x = ((x - mean.value) / std.value).astype(self.dtype)
        frozen = config.frozen_stem and not isinstance(x, Heatmaps)
        s3d = S3D(
            config.s3d_width,
            config.s3d_depth,
            config.norm_momentum,
            frozen,
            bool(config.remat),
            one_rate=True,
            name="s3d",
        )
        maps = s3d(x, slots != PADDING, train=train)
        pooled = whole_rows(maps[-1].mean((2, 3), dtype=jnp.float32))
        return dense(config.width, self.dtype, name="project")(pooled), maps


class VectorFrontEnd(nn.Module):
    """Keypoint or precomputed features, standardised, through two strided temporal convolutions."""

    config: ModelConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, features: Float[Array, "R T F"], slots: Int[Array, "R T"], *, train: bool
    ) -> tuple[Array, tuple[Array, ...]]:
        config = self.config
        valid = valid_features(features, slots)
        x = Standardize(name="standardize")(features, valid, train=train)
        x = dense(config.width, self.dtype, name="embed")(jnp.concatenate([x, valid], -1))
        for index in range(2):
            x = nn.Dropout(config.dropout, deterministic=not train)(x)
            x = ClipConv(config.width, 5, 2, use_bias=False, dtype=self.dtype, name=f"conv{index}")(x, slots)
            slots = slots[:, ::2]
            norm = MaskedBatchNorm(config.width, config.norm_momentum, name=f"norm{index}")
            x = nn.swish(norm(x, slots != PADDING, train=train).computed())
        return dense(config.width, self.dtype, name="project")(x), ()


def valid_features(features: Float[Array, "R T F"], slots: Int[Array, "R T"]) -> Array:
    return jnp.isfinite(features) & (slots != PADDING)[..., None]
