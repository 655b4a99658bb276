"""The base classes of streams. A stream's front end turns its frames into one vector for every four frames."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.config import Config, Preprocessing
from consign_jax.models.layers import ClipConv, dense
from consign_jax.models.norm import MaskedBatchNorm, Standardize
from consign_jax.models.s3d import S3D, STEM
from consign_jax.ops.packing import PADDING
from consign_jax.ops.sharding import whole_rows
from consign_jax.types import FlatVariables, ModulePath


class FrontEnd(nn.Module):
    """The base class of a stream. A subclass sets `reads`, and defines `__call__(self, x, slots, *, train)`.

    `x` is the kind of input that `reads` names, `[rows, frames, ...]`. `slots` is `[rows, frames]`, and gives the
    number of each frame's clip within its row, or -1 between clips. The result is `[rows, frames / 4, width]`.

    Any further fields are options. One that is named like a setting of `model`, such as `dropout`, takes that
    setting's value.
    """

    width: int = 512
    dtype: DTypeLike = jnp.float32

    reads: ClassVar[str]  # "rgb", "heatmap", "keypoints", "skeleton", "features", or a kind of your own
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

    def setup(self) -> None:
        sizes = (self.s3d_width, self.s3d_depth, self.norm_momentum)
        self.s3d = S3D(*sizes, (self.backbone, STEM) in self.frozen_modules(), bool(self.remat), one_rate=True)
        self.project = dense(self.width, self.dtype)

    def __call__(self, x: Any, slots: Int[Array, "R T"], *, train: bool) -> tuple[Array, tuple[Array, ...]]:
        maps = self.s3d(self.normalised(x), slots != PADDING, train=train)
        return self.embed(maps[-1]), maps

    def normalised(self, x: Any) -> Any:
        """Returns the input as this stream's S3D expects it."""
        return x

    def embed(self, last_map: Float[Array, "R S H W C"]) -> Float[Array, "R S width"]:
        return self.project(whole_rows(last_map.mean((2, 3), dtype=jnp.float32)))


class StridedFrontEnd(FrontEnd):
    """The base class of the streams that make a vector of each frame, and then convolve those over time."""

    dropout: float = 0.1
    norm_momentum: float = 0.9

    @nn.nowrap
    def over_time(self, x: Float[Array, "R T W"], slots: Int[Array, "R T"], train: bool) -> Float[Array, "R S W"]:
        """Applies two temporal convolutions, each of which halves the frame rate."""
        for index in range(2):
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
            x = ClipConv(self.width, 5, 2, use_bias=False, dtype=self.dtype, name=f"conv{index}")(x, slots)
            slots = slots[:, ::2]
            norm = MaskedBatchNorm(self.width, self.norm_momentum, name=f"norm{index}")
            x = nn.swish(norm(x, slots != PADDING, train=train).computed())
        return dense(self.width, self.dtype, name="project")(x)


class VectorFrontEnd(StridedFrontEnd):
    """Standardises a vector for each frame, and passes it through a linear layer and the temporal convolutions."""

    # The submodules whose size depends on the number of features.
    input_modules: ClassVar[list[ModulePath]] = [("standardize",), ("embed",)]

    @nn.compact
    def __call__(self, features: Float[Array, "R T F"], slots: Int[Array, "R T"], *, train: bool) -> Array:
        valid = valid_features(features, slots)
        x = Standardize(name="standardize")(features, valid, train=train)
        x = dense(self.width, self.dtype, name="embed")(jnp.concatenate([x, valid], -1))
        return self.over_time(x, slots, train)


def valid_features(features: Float[Array, "R T F"], slots: Int[Array, "R T"]) -> Array:
    return jnp.isfinite(features) & (slots != PADDING)[..., None]
