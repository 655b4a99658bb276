"""The base classes of streams. A stream's front end turns its frames into one vector for every four frames."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.config import Config, Preprocessing
from consign_jax.models.layers import ClipConv, dense
from consign_jax.models.norm import MaskedBatchNorm, Standardize
from consign_jax.models.s3d import S3D
from consign_jax.ops.packing import PADDING
from consign_jax.ops.sharding import whole_rows
from consign_jax.types import FlatVariables, ModulePath


class FrontEnd(nn.Module):
    """The base class of a stream. A subclass sets `reads`, and defines `__call__(self, x, slots, *, train)`.

    `x` is the field of `Inputs` that `reads` names, `[rows, frames, ...]`. `slots` is `[rows, frames]`, and gives the
    number of each frame's clip within its row, or -1 between clips. The result is `[rows, frames / 4, width]`.

    Any further fields are options. One that is named like a setting of `model`, such as `dropout`, takes that
    setting's value.
    """

    width: int = 512
    dtype: DTypeLike = jnp.float32

    reads: ClassVar[str]  # "rgb", "heatmap", "keypoints" or "features"
    # If true, `__call__` also returns three maps `[rows, frames / 4, height, width, channels]` for a pyramid.
    gives_maps: ClassVar[bool] = False

    @nn.nowrap
    def frozen_modules(self) -> list[ModulePath]:
        """Returns the paths of the submodules that training must leave as they start."""
        return []

    @nn.nowrap
    def starting_variables(self, config: Config) -> FlatVariables:
        """Returns the pretrained arrays to start from, keyed by their collection and their path below this module."""
        return {}

    @nn.nowrap
    def unfit_modules(self, old: Preprocessing, new: Preprocessing) -> list[ModulePath]:
        """Returns the paths of the submodules that start afresh in fine-tuning on inputs of a new layout."""
        return []


class VideoFrontEnd(FrontEnd):
    """Passes the frames through S3D, averages its last map over space, and applies a linear layer."""

    s3d_width: float = 1.0
    s3d_depth: tuple[int, int] = (2, 5)
    norm_momentum: float = 0.9
    remat: bool | None = None

    gives_maps: ClassVar[bool] = True
    backbone: ClassVar[str] = "s3d"

    @nn.nowrap
    def through_s3d(
        self, x: Any, slots: Int[Array, "R T"], train: bool, frozen_stem: bool = False
    ) -> tuple[Array, tuple[Array, ...]]:
        sizes = (self.s3d_width, self.s3d_depth, self.norm_momentum)
        s3d = S3D(*sizes, frozen_stem, bool(self.remat), one_rate=True, name=self.backbone)
        maps = s3d(x, slots != PADDING, train=train)
        pooled = whole_rows(maps[-1].mean((2, 3), dtype=jnp.float32))
        return dense(self.width, self.dtype, name="project")(pooled), maps


class VectorFrontEnd(FrontEnd):
    """Standardises a vector for each frame, and passes it through two strided temporal convolutions."""

    dropout: float = 0.1
    norm_momentum: float = 0.9

    # The submodules whose size depends on the number of features.
    input_modules: ClassVar[list[ModulePath]] = [("standardize",), ("embed",)]

    @nn.compact
    def __call__(self, features: Float[Array, "R T F"], slots: Int[Array, "R T"], *, train: bool) -> Array:
        valid = valid_features(features, slots)
        x = Standardize(name="standardize")(features, valid, train=train)
        x = dense(self.width, self.dtype, name="embed")(jnp.concatenate([x, valid], -1))
        for index in range(2):
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
            x = ClipConv(self.width, 5, 2, use_bias=False, dtype=self.dtype, name=f"conv{index}")(x, slots)
            slots = slots[:, ::2]
            norm = MaskedBatchNorm(self.width, self.norm_momentum, name=f"norm{index}")
            x = nn.swish(norm(x, slots != PADDING, train=train).computed())
        return dense(self.width, self.dtype, name="project")(x)


def valid_features(features: Float[Array, "R T F"], slots: Int[Array, "R T"]) -> Array:
    return jnp.isfinite(features) & (slots != PADDING)[..., None]
