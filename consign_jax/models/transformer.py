"""The standard Transformer (Vaswani et al., 2017), with each norm before its block."""

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from consign_jax.models.attention import attend
from consign_jax.models.conformer import FeedForward
from consign_jax.models.layers import dense

KeysValues = tuple[Array, Array]


class Attention(nn.Module):
    width: int
    heads: int
    dtype: DTypeLike

    def setup(self) -> None:
        self.query, self.value, self.output = (dense(self.width, self.dtype) for _ in range(3))
        self.key = dense(self.width, self.dtype, use_bias=False)

    def keys_values(self, x: Array) -> KeysValues:
        return self.key(x), self.value(x)

    def __call__(self, x: Float[Array, "... Q D"], memory: KeysValues, visible: Bool[Array, "... Q K"]) -> Array:
        output, weights = attend(self.query(x), *memory, self.heads, visible)
        self.sow("intermediates", "weights", weights)
        return self.output(output)


class EncoderLayer(nn.Module):
    heads: int
    expansion: int
    dropout: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "R T D"], slots: Int[Array, "R T"], *, train: bool) -> Array:
        attention = Attention(x.shape[-1], self.heads, self.dtype, name="attention")
        normed = nn.LayerNorm(dtype=self.dtype, name="norm")(x)
        attended = attention(normed, attention.keys_values(normed), slots[:, :, None] == slots[:, None])
        x += nn.Dropout(self.dropout, deterministic=not train)(attended)
        return x + FeedForward(self.expansion, self.dropout, self.dtype, name="feed_forward")(x, train=train)
