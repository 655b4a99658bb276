"""Builds the encoder and the decoder that a config names."""

from jax.typing import DTypeLike

from consign_jax.config import ModelConfig
from consign_jax.models.consignformer import ConSignformer
from consign_jax.models.frame_encoder import FrameEncoder
from consign_jax.models.text_decoder import TextDecoder
from consign_jax.parts import DECODERS

Encoder = ConSignformer | FrameEncoder
# A translator's variables are its encoder's, with the decoder's parameters beside them under this name.
DECODER = "decoder"


def build_encoder(config: ModelConfig, glosses: int, dtype: DTypeLike) -> Encoder:
    return (FrameEncoder if config.reads_single_frames else ConSignformer)(glosses + 1, config, dtype)


def build_decoder(config: ModelConfig, tokens: int, dtype: DTypeLike) -> TextDecoder:
    kind = config.decoder_kind
    return DECODERS.build(kind, dict(config), config.options_of(kind), classes=tokens + 1, config=config, dtype=dtype)
