"""The standard Transformer decoder (Vaswani et al., 2017), with each norm before its block."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from consign_jax.models.attention import sinusoids
from consign_jax.models.conformer import FeedForward
from consign_jax.models.text_decoder import TextDecoder
from consign_jax.models.transformer import Attention, KeysValues
from consign_jax.parts import register_decoder


class DecoderLayer(nn.Module):
    width: int
    heads: int
    expansion: int
    dropout_rate: float
    dtype: DTypeLike

    def setup(self) -> None:
        sizes = (self.width, self.heads, self.dtype)
        self.self_attention, self.cross_attention = Attention(*sizes), Attention(*sizes)
        self.self_norm, self.cross_norm = nn.LayerNorm(dtype=self.dtype), nn.LayerNorm(dtype=self.dtype)
        self.feed_forward = FeedForward(self.expansion, self.dropout_rate, self.dtype)
        self.dropout = nn.Dropout(self.dropout_rate)

    def __call__(
        self,
        x: Float[Array, "B N L D"],
        first: Array | int,
        cache: KeysValues,
        memory: KeysValues,
        visible: Bool[Array, "B N S"],
        train: bool,
    ) -> tuple[Array, KeysValues]:
        batch, texts, length, width = x.shape
        normed = self.self_norm(x)
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(held, new, first, axis=2)
            for held, new in zip(cache, self.self_attention.keys_values(normed), strict=True)
        )
        is_past = jnp.arange(keys.shape[2]) <= first + jnp.arange(length)[:, None]
        x += self.dropout(self.self_attention(normed, (keys, values), is_past), deterministic=not train)
        # All texts of a row, or all beams of a clip, read one copy of its keys and values.
        queries = self.cross_norm(x).reshape(batch, texts * length, width)
        attended = self.cross_attention(queries, memory, jnp.repeat(visible, length, axis=1)).reshape(x.shape)
        x += self.dropout(attended, deterministic=not train)
        return x + self.feed_forward(x, train=train), (keys, values)


@register_decoder("transformer")
class TransformerDecoder(TextDecoder):
    """A Transformer decoder. Its state is a cache of each layer's keys and values."""

    def setup(self) -> None:
        super().setup()
        config = self.config
        sizes = (config.width, config.decoder.heads, config.expansion)
        self.layers = [DecoderLayer(*sizes, config.dropout, self.dtype) for _ in range(config.decoder.layers)]
        self.norm = nn.LayerNorm(dtype=self.dtype)

    def remember(self, memory: Array) -> Any:
        return [layer.cross_attention.keys_values(memory) for layer in self.layers]

    def empty_state(self, batch: int, texts: int, length: int) -> Any:
        empty = jnp.zeros((batch, texts, length, self.config.width), self.dtype)
        return [(empty, empty)] * self.config.decoder.layers

    def proceed(
        self, x: Array, first: Array | int, state: Any, memory: Any, visible: Array, train: bool
    ) -> tuple[Array, Any]:
        x += sinusoids(first + jnp.arange(x.shape[2]), self.config.width).astype(self.dtype)
        caches = []
        for layer, cache, remembered in zip(self.layers, state, memory, strict=True):
            x, cache = layer(x, first, cache, remembered, visible, train)
            caches.append(cache)
        return self.norm(x), caches
