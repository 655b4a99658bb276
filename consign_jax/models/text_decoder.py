"""The base class of the text decoders.

A decoder reads N texts against each of B memories, which are outputs of the encoder. In training, the N texts belong to
the clips of a row. In a search, they are the beams of one clip.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from consign_jax.config import ModelConfig
from consign_jax.models.attention import sinusoids
from consign_jax.models.layers import dense
from consign_jax.ops.packing import zero_padding


class Context(NamedTuple):
    memory: Any  # the encoder's output, in the form that the decoder's attention reads
    visible: Bool[Array, "B N S"]  # the steps that belong to each text's clip


class TextDecoder(nn.Module):
    """The base class of a text decoder. A subclass defines `empty_state`, `remember` and `proceed`.

    Training reads whole texts through `proceed`, and the search reads one token at a time. Further fields are options.
    """

    classes: int  # the number of tokens, plus one for the boundary at class 0
    config: ModelConfig = ModelConfig()
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        width = self.config.width
        self.embedding = self.param("embedding", nn.initializers.normal(1.0), (width, self.classes))
        self.memory_norm = nn.LayerNorm(dtype=self.dtype)
        self.dropout = nn.Dropout(self.config.dropout)
        self.classifier = dense(self.classes, jnp.float32)

    def __call__(
        self,
        previous: Int[Array, "B N L"],
        encoded: Float[Array, "B S D"],
        positions: Int[Array, "B S"],
        visible: Bool[Array, "B N S"],
        *,
        train: bool,
    ) -> Float[Array, "B N L V"]:
        """Returns the logits of the token that follows each token of `previous`.

        `positions` counts the encoder's steps from the start of each clip.
        """
        context = self.context(encoded, positions, visible)
        return self.advance(previous, 0, self.empty_state(*previous.shape), context, train=train)[0]

    def context(self, encoded: Array, positions: Array, visible: Array) -> Context:
        memory = self.memory_norm(zero_padding(encoded, visible.any(1)))
        if self.config.decoder_adds_positions:
            memory += sinusoids(positions, self.config.width).astype(self.dtype)
        return Context(self.remember(memory), visible)

    def advance(
        self, previous: Int[Array, "B N L"], first: Array | int, state: Any, context: Context, *, train: bool = False
    ) -> tuple[Float[Array, "B N L V"], Any]:
        """Reads the tokens from place `first` on. Returns the next token's logits after each, and the new state.

        Every array of the state starts with the axes B and N.
        """
        x = self.dropout(jnp.asarray(self.embedding).T[previous].astype(self.dtype), deterministic=not train)
        x, state = self.proceed(x, first, state, *context, train)
        return self.classifier(x), state

    def empty_state(self, batch: int, texts: int, length: int) -> Any:
        """Returns the state before the first of `length` tokens, as arrays that start with the axes B and N."""
        raise NotImplementedError

    def remember(self, memory: Float[Array, "B S D"]) -> Any:
        """Returns what `proceed` needs of the encoder's output. It is computed once for each clip."""
        raise NotImplementedError

    def proceed(
        self, x: Float[Array, "B N L D"], first: Array | int, state: Any, memory: Any, visible: Array, train: bool
    ) -> tuple[Array, Any]:
        """Reads the embeddings of the tokens from place `first` on. Returns a vector for each, and the new state."""
        raise NotImplementedError
