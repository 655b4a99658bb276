"""The Attentional Pyramid Network: an auxiliary encoder of S3D's blocks 2 to 4."""

from collections.abc import Sequence
from itertools import accumulate

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.models.layers import ClipConv, dense
from consign_jax.models.units import ConvUnit
from consign_jax.ops.packing import PADDING
from consign_jax.ops.pooling import first_maximum
from consign_jax.ops.sharding import whole_rows


class AttentionalPyramid(nn.Module):
    """A Temporal Pyramid Network (Yang et al., 2020) with parallel flows and learnt weights for its levels."""

    width: int = 512
    momentum: float = 0.9
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, maps: Sequence[Array], slots: Int[Array, "R S"], *, train: bool) -> Float[Array, "R S D"]:
        """Returns a vector for each of the S steps.

        `maps` are `[R, T, H, W, C]`, with the finest first. Each has S frames, or a multiple of S.
        """
        mask = slots != PADDING
        levels = []
        for index, level in enumerate(maps):
            # Clips start and end on whole steps, so no pooling window covers two clips.
            ratio = level.shape[1] // slots.shape[1]
            x = first_maximum(level[:, offset::ratio] for offset in range(ratio))
            halvings = len(maps) - 1 - index
            for step in range(halvings):
                unit = ConvUnit(x.shape[-1], "space", 3, 2, self.momentum, name=f"level{index}_reduce{step}")
                x = unit(x, mask, train=train).relu()
            x = ConvUnit(self.width, momentum=self.momentum, name=f"level{index}_lateral")(x, mask, train=train).relu()
            x = whole_rows(x.mean((2, 3), dtype=jnp.float32).astype(self.dtype))
            levels.append(ClipConv(self.width, 3, dtype=self.dtype, name=f"level{index}_temporal")(x, slots))

        top_down = list(accumulate(levels[::-1]))[::-1]
        bottom_up = levels[:1]
        for index, level in enumerate(levels[1:], start=1):
            rising = ClipConv(self.width, 3, dtype=self.dtype, name=f"level{index}_rising")(bottom_up[-1], slots)
            bottom_up.append(level + rising)

        flows = [self._attend("top_down", top_down, mask, train), self._attend("bottom_up", bottom_up, mask, train)]
        x = dense(self.width, self.dtype, name="project")(jnp.concatenate(flows, -1))
        x = nn.LayerNorm(dtype=self.dtype, name="norm")(x)
        return nn.relu(ClipConv(self.width, 3, dtype=self.dtype, name="temporal")(x, slots))

    @nn.nowrap
    def _attend(self, name: str, levels: Sequence[Array], mask: Array, train: bool) -> Array:
        """Sums a flow's levels with softmax weights, which are the alphas and betas of the paper's Figure 4."""
        weights = nn.softmax(self.param(f"{name}_weights", nn.initializers.zeros, (len(levels),)))
        fused = [
            ConvUnit(self.width, momentum=self.momentum, name=f"{name}{index}")(level, mask, train=train).relu()
            for index, level in enumerate(levels)
        ]
        return (jnp.stack(fused, -1) * weights.astype(self.dtype)).sum(-1)
