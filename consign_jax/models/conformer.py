"""The Conformer (Gulati et al., 2020), for one stream or for several that exchange queries."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.config import ModelConfig
from consign_jax.models.attention import RelativeAttention
from consign_jax.models.layers import dense
from consign_jax.models.norm import MaskedBatchNorm
from consign_jax.ops.packing import PADDING, clip_windows, zero_padding


class FeedForward(nn.Module):
    expansion: int
    dropout: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        dropout, width = nn.Dropout(self.dropout, deterministic=not train), x.shape[-1]
        x = nn.LayerNorm(dtype=self.dtype, name="norm")(x)
        x = dropout(nn.swish(dense(self.expansion * width, self.dtype, name="expand")(x)))
        return dropout(dense(width, self.dtype, name="project")(x))


class ConvolutionModule(nn.Module):
    kernel_size: int
    dropout: float
    momentum: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, slots: Array, *, train: bool) -> Array:
        width = x.shape[-1]
        x = nn.LayerNorm(dtype=self.dtype, name="norm")(x)
        x = nn.glu(dense(2 * width, self.dtype, name="expand")(x))
        kernel = self.param("depthwise", nn.initializers.lecun_uniform(), (self.kernel_size, width))
        x = (clip_windows(x, slots, self.kernel_size) * kernel.astype(x.dtype)).sum(2)
        norm = MaskedBatchNorm(width, self.momentum, 1e-5, name="batch_norm")
        x = nn.swish(norm(x, slots != PADDING, train=train).computed())
        x = dense(width, self.dtype, name="project")(x)
        return nn.Dropout(self.dropout, deterministic=not train)(x)


class ConformerLayer(nn.Module):
    """One Conformer layer. It runs in two halves, so that streams can exchange queries in between."""

    width: int
    heads: int
    expansion: int
    kernel_size: int
    dropout_rate: float
    momentum: float
    dtype: DTypeLike

    def setup(self) -> None:
        self.first_feed_forward = FeedForward(self.expansion, self.dropout_rate, self.dtype)
        self.attention_norm = nn.LayerNorm(dtype=self.dtype)
        self.attention = RelativeAttention(self.width, self.heads, self.dtype)
        self.dropout = nn.Dropout(self.dropout_rate)
        self.convolution = ConvolutionModule(self.kernel_size, self.dropout_rate, self.momentum, self.dtype)
        self.second_feed_forward = FeedForward(self.expansion, self.dropout_rate, self.dtype)
        self.norm = nn.LayerNorm(dtype=self.dtype)

    def begin(self, x: Array, *, train: bool) -> tuple[Array, Array, Array]:
        """Runs the first half. Returns the running activations, the attention's input and the attention's queries."""
        x = x + self.first_feed_forward(x, train=train) / 2
        normed = self.attention_norm(x)
        return x, normed, self.attention.queries(normed)

    def finish(self, x: Array, normed: Array, queries: Sequence[Array], slots: Array, *, train: bool) -> Array:
        x = x + self.dropout(self.attention(normed, slots, queries), deterministic=not train)
        x = x + self.convolution(x, slots, train=train)
        return self.norm(x + self.second_feed_forward(x, train=train) / 2)


class Conformer(nn.Module):
    """Encodes `x[R, S, width]`. `slots` numbers each step's clip within its row, with -1 for padding."""

    config: ModelConfig = ModelConfig()
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        sizes = (config.width, config.heads, config.expansion, config.kernel_size)
        self.layers = [
            ConformerLayer(*sizes, config.dropout, config.norm_momentum, self.dtype) for _ in range(config.layers)
        ]

    def __call__(self, x: Float[Array, "R S D"], slots: Int[Array, "R S"] | None = None, *, train: bool) -> Array:
        slots = jnp.zeros(x.shape[:2], int) if slots is None else slots
        return encode_together([self], [x], slots, train=train)[0]


def encode_together(
    conformers: Sequence[Conformer], inputs: Sequence[Array], slots: Int[Array, "R S"], *, train: bool
) -> list[Array]:
    """Encodes the streams with Cross-Modal Relative Attention, and returns an output for each.

    In each layer, every stream's queries read every stream's keys and values. This adds no parameters, and for one
    stream it is the plain Conformer.
    """
    streams = [zero_padding(x, slots != PADDING) for x in inputs]
    for layers in zip(*(conformer.layers for conformer in conformers), strict=True):
        halves = [layer.begin(x, train=train) for layer, x in zip(layers, streams, strict=True)]
        queries = [half[2] for half in halves]
        streams = [
            layer.finish(x, normed, queries, slots, train=train)
            for layer, (x, normed, _) in zip(layers, halves, strict=True)
        ]
    return streams
