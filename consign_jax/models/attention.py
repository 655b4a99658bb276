"""Relative multi-head attention (Dai et al., 2019), and its cross-modal form (the paper's Eqs. 3 and 4)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.models.layers import dense


def sinusoids(positions: np.ndarray, width: int) -> np.ndarray:
    angles = positions[:, None] * 10_000.0 ** (-np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], -1).astype(np.float32)


class RelativeAttention(nn.Module):
    """Attention within each clip of a packed row. Only distances matter, so a clip's place does not."""

    width: int
    heads: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.query = dense(self.width, self.dtype)
        # A key bias would add the same to every score of a query, which softmax ignores.
        self.key = dense(self.width, self.dtype, use_bias=False)
        self.value = dense(self.width, self.dtype)
        self.position = dense(self.width, self.dtype, use_bias=False)
        self.output = dense(self.width, self.dtype)
        per_head = (self.heads, self.width // self.heads)
        self.content_bias = self.param("content_bias", nn.initializers.zeros, per_head)
        self.position_bias = self.param("position_bias", nn.initializers.zeros, per_head)

    def queries(self, x: Float[Array, "R S D"]) -> Float[Array, "R S H d"]:
        return self._split(self.query(x))

    def __call__(
        self, x: Float[Array, "R S D"], slots: Int[Array, "R S"], queries: Sequence[Array] | None = None
    ) -> Float[Array, "R S D"]:
        """Sums the attention of each set of `queries` (by default, its own) over the keys and values of `x`."""
        stacked = jnp.stack(list(queries or [self.queries(x)]))
        keys, values = self._split(self.key(x)), self._split(self.value(x))
        steps = x.shape[1]
        distances = self._split(self.position(sinusoids(np.arange(steps - 1, -steps - 1, -1), self.width)))
        by_content = jnp.einsum("nrihd,rjhd->nrhij", stacked + self.content_bias.astype(self.dtype), keys)
        by_distance = jnp.einsum("nrihd,phd->nrhip", stacked + self.position_bias.astype(self.dtype), distances)
        scores = (by_content.astype(jnp.float32) + _by_key(by_distance)) / keys.shape[-1] ** 0.5
        same_clip = (slots[:, :, None] == slots[:, None, :])[:, None]
        weights = nn.softmax(jnp.where(same_clip, scores, -1e30)).sum(0).astype(self.dtype)
        return self.output(jnp.einsum("rhij,rjhd->rihd", weights, values).reshape(x.shape))

    @nn.nowrap
    def _split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.heads, -1)


def _by_key(scores: Float[Array, "... S 2S"]) -> Float[Array, "... S S"]:
    """Column p holds distance S-1-p; the result's [i, j] is distance i-j. A reshape does the skewing."""
    *batch, steps, _ = scores.shape
    flat = scores.reshape(*batch, -1)[..., steps - 1 : steps - 1 + steps * (2 * steps - 1)]
    return flat.reshape(*batch, steps, 2 * steps - 1)[..., :steps]
