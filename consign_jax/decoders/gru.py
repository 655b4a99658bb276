"""A GRU decoder with attention (Luong et al., 2015)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from consign_jax.models.attention import attend
from consign_jax.models.layers import dense
from consign_jax.models.recurrent import SHARED_WEIGHTS
from consign_jax.models.text_decoder import TextDecoder
from consign_jax.parts import register_decoder


@register_decoder("gru")
class RecurrentDecoder(TextDecoder):
    """A GRU decoder. Its state holds each layer's state and the last attentional vector, which is fed back in."""

    def setup(self) -> None:
        super().setup()
        width = self.config.width
        self.cells = [nn.GRUCell(width, dtype=self.dtype) for _ in range(self.config.decoder.layers)]
        self.key = dense(width, self.dtype, use_bias=False)
        self.merge = dense(width, self.dtype)

    def remember(self, memory: Array) -> Any:
        return self.key(memory), memory

    def empty_state(self, batch: int, texts: int, length: int) -> Any:
        return [jnp.zeros((batch, texts, self.config.width), self.dtype)] * (self.config.decoder.layers + 1)

    def proceed(
        self, x: Array, first: Array | int, state: Any, memory: Any, visible: Array, train: bool
    ) -> tuple[Array, Any]:
        def step(decoder: "RecurrentDecoder", state: list[Array], token: Array) -> tuple[list[Array], Any]:
            hidden = [jnp.concatenate([token, state[-1]], -1)]
            for cell, held in zip(decoder.cells, state[:-1], strict=True):
                hidden.append(cell(held, hidden[-1])[0])
            attended, weights = attend(hidden[-1], memory[0], memory[1], 1, visible)
            output = jnp.tanh(decoder.merge(jnp.concatenate([attended, hidden[-1]], -1)))
            return [*hidden[1:], output], (output, weights[:, 0])

        state, (x, weights) = nn.scan(step, in_axes=2, out_axes=2, **SHARED_WEIGHTS)(self, state, x)
        self.sow("intermediates", "cross_attention", weights)
        return self.dropout(x, deterministic=not train), state
