"""Multi-head attention: plain, relative (Dai et al., 2019) and cross-modal (ConSignformer's Eqs. 3 and 4)."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from consign_jax.models.layers import dense
from consign_jax.types import AnyArray

# The score of a masked key. It is not -inf, so that a query with no visible key still gets a finite result.
_HIDDEN = -1e30


def sinusoids(positions: AnyArray, width: int) -> AnyArray:
    angles = positions[..., None] * 10_000.0 ** (-np.arange(0, width, 2) / width)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)


def attend(
    queries: Float[Array, "... Q d"],
    keys: Float[Array, "... K d"],
    values: Float[Array, "... K D"],
    heads: int,
    visible: Bool[Array, "... Q K"] | None = None,
) -> tuple[Float[Array, "... Q D"], Float[Array, "... heads Q K"]]:
    """Returns the output of scaled dot-product attention, and the attention weights."""
    queries, keys, values = (x.reshape(*x.shape[:-1], heads, -1) for x in (queries, keys, values))
    scores = jnp.einsum("...qhd,...khd->...hqk", queries, keys).astype(jnp.float32) / keys.shape[-1] ** 0.5
    weights = nn.softmax(scores if visible is None else jnp.where(visible[..., None, :, :], scores, _HIDDEN))
    output = jnp.einsum("...hqk,...khd->...qhd", weights.astype(values.dtype), values)
    return output.reshape(*output.shape[:-2], -1), weights


class RelativeAttention(nn.Module):
    """Applies attention within each clip of a packed row.

    It sees positions only as distances between steps, so the result does not depend on where a clip lies in its row.
    """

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
        """Lets each set of `queries` attend to the keys and values of `x`, and sums the results.

        By default, the only set is the queries of `x` itself.
        """
        stacked = jnp.stack(list(queries or [self.queries(x)]))
        keys, values = self._split(self.key(x)), self._split(self.value(x))
        steps = x.shape[1]
        distances = self._split(self.position(sinusoids(steps - 1 - jnp.arange(2 * steps), self.width)))
        by_content = jnp.einsum("nrihd,rjhd->nrhij", stacked + self.content_bias.astype(self.dtype), keys)
        by_distance = jnp.einsum("nrihd,phd->nrhip", stacked + self.position_bias.astype(self.dtype), distances)
        scores = (by_content.astype(jnp.float32) + _by_key(by_distance)) / keys.shape[-1] ** 0.5
        same_clip = (slots[:, :, None] == slots[:, None, :])[:, None]
        weights = nn.softmax(jnp.where(same_clip, scores, _HIDDEN)).sum(0).astype(self.dtype)
        return self.output(jnp.einsum("rhij,rjhd->rihd", weights, values).reshape(x.shape))

    @nn.nowrap
    def _split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.heads, -1)


def _by_key(scores: Float[Array, "... S 2S"]) -> Float[Array, "... S S"]:
    """Rearranges scores that are indexed by distance so that they are indexed by key.

    Column p of the input holds the distance S-1-p, and entry [i, j] of the result holds the distance i-j. A reshape
    shifts each row by the right amount.
    """
    *batch, steps, _ = scores.shape
    flat = scores.reshape(*batch, -1)[..., steps - 1 : steps - 1 + steps * (2 * steps - 1)]
    return flat.reshape(*batch, steps, 2 * steps - 1)[..., :steps]
