"""The encoders of the spatio-temporal Transformer and its two baselines, which read each frame through ResNet-18."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from consign_jax.config import ModelConfig
from consign_jax.models.attention import sinusoids
from consign_jax.models.attention_2d import Attention2D, FeedForward2D, positions_2d
from consign_jax.models.inputs import Inputs
from consign_jax.models.layers import dense
from consign_jax.models.recurrent import BidirectionalGRU
from consign_jax.models.resnet import IMAGENET_MEAN, IMAGENET_STD, ResNet18, first_modules
from consign_jax.models.transformer import EncoderLayer
from consign_jax.ops.packing import PADDING, zero_padding
from consign_jax.ops.sharding import whole_rows
from consign_jax.types import FEATURES, ModulePath

RESNET = "resnet"


class FrameEncoder(nn.Module):
    """An encoder that is called like `ConSignformer`. It has a step for every frame, and one head, `frames`."""

    classes: int
    config: ModelConfig = ModelConfig(translator="spatio_temporal")
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Inputs, *, train: bool, outputs: Sequence[str] | None = None
    ) -> dict[str, Float[Array, "R T V"]]:
        config, encoder, mask = self.config, self.config.encoder, inputs.slots != PADDING
        x = inputs.arrays[encoder.input]
        if encoder.input == "rgb":
            x = (x - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
        resnet = ResNet18(
            encoder.resnet_width,
            encoder.resnet_layers,
            encoder.frozen_layers,
            bool(config.remat),
            config.norm_momentum,
            name=RESNET,
        )
        maps = resnet(x.astype(self.dtype), mask, train=train)
        if config.translator == "spatio_temporal":
            x = self._within_frames(maps, mask, train).reshape(*mask.shape, -1)
        else:
            x = maps.mean((2, 3), dtype=jnp.float32)
        x = nn.Dropout(config.dropout, deterministic=not train)(x)
        x = zero_padding(whole_rows(dense(config.width, self.dtype, name="project")(x)), mask)
        x = self._across_frames(x, inputs, train)
        return {
            name: x if name == FEATURES else dense(self.classes, jnp.float32, name=f"{name}_classifier")(x)
            for name in (config.all_heads if outputs is None else outputs)
        }

    @nn.nowrap
    def frozen_modules(self) -> list[ModulePath]:
        return [(RESNET, name) for name in first_modules(self.config.encoder.frozen_layers)]

    @nn.nowrap
    def is_backbone(self, path: ModulePath) -> bool:
        return path[0] == RESNET

    @nn.nowrap
    def _within_frames(self, x: Array, mask: Array, train: bool) -> Array:
        encoder = self.config.encoder
        if encoder.positions_2d:
            x += positions_2d(*x.shape[2:]).astype(x.dtype)
        if encoder.attention_2d:
            x = Attention2D(encoder.heads_2d, encoder.concatenate, name="attention_2d")(x)
        if encoder.feed_forward_2d:
            feed_forward = FeedForward2D(encoder.depthwise, self.config.norm_momentum, name="feed_forward_2d")
            x = feed_forward(x, mask, train=train)
        return x

    @nn.nowrap
    def _across_frames(self, x: Array, inputs: Inputs, train: bool) -> Array:
        config = self.config
        if config.translator == "transformer":
            if config.encoder.temporal_positions:
                x += sinusoids(inputs.positions, config.width).astype(x.dtype)
            for index in range(config.layers):
                layer = EncoderLayer(config.heads, config.expansion, config.dropout, self.dtype, name=f"layer{index}")
                x = layer(x, inputs.slots, train=train)
            return nn.LayerNorm(dtype=self.dtype, name="norm")(x)
        if config.translator == "rnn":
            for index in range(config.layers):
                x = BidirectionalGRU(self.dtype, name=f"layer{index}")(x, inputs.slots)
        return x
