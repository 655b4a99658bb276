"""Graph convolutions over the points of one part of a skeleton."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from consign_jax.models.layers import dense
from consign_jax.ops.body_parts import Bones


class GraphBlocks(nn.Module):
    """Mixes each point with its neighbours, once for each of the `widths`, and then averages over the points.

    The neighbours start as the `bones`, and are then learnt freely.
    """

    widths: Sequence[int]
    bones: Bones
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "... P C"]) -> Float[Array, "... W"]:
        *frames, points, channels = x.shape
        # With the points first, both kinds of mixing are plain matrix products.
        x = x.reshape(-1, points, channels).swapaxes(0, 1).astype(self.dtype)
        for index, width in enumerate(self.widths):
            links = self.param(f"links{index}", lambda _: jnp.array(_neighbours(self.bones, points)))
            joined = jnp.concatenate([x, jnp.tensordot(links.astype(self.dtype), x, 1)], -1)
            identity = self.param(f"bias{index}", nn.initializers.normal(0.5), (points, 1, width))
            mixed = nn.relu(
                dense(width, self.dtype, use_bias=False, name=f"mix{index}")(joined) + identity.astype(self.dtype)
            )
            x = x + mixed if x.shape == mixed.shape else mixed
        return x.mean(0).reshape(*frames, -1)


def _neighbours(bones: Bones, points: int) -> np.ndarray:
    """Returns the matrix that averages each point's neighbours. Without bones, all points are neighbours."""
    linked = np.full((points, points), float(not bones), np.float32)
    for first, second in bones:
        linked[first, second] = linked[second, first] = 1
    return linked / linked.sum(1, keepdims=True)
