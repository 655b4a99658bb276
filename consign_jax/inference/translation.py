"""Decodes an encoder's outputs into text."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.config import TextDecoding
from consign_jax.decoding.batches import map_batches
from consign_jax.decoding.text_beam import Texts, text_beam_search
from consign_jax.models.text_decoder import TextDecoder
from consign_jax.text.tokens import join_tokens
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.types import Hypothesis, best_hypothesis

_BATCH_STEPS = 8192


class TranslatedText(NamedTuple):
    text: str
    tokens: tuple[int, ...]
    cut: bool  # whether the text was cut off at the model's token limit


class TextSearch:
    """Translates the same clips under many settings. A search is reused for any length penalty up to its own."""

    def __init__(
        self, decoder: TextDecoder, parameters: Any, vocabulary: Vocabulary, limit: int, encoded: Sequence[np.ndarray]
    ) -> None:
        self._search = functools.partial(search_texts, decoder, limit, parameters)
        self._vocabulary, self._limit, self.encoded = vocabulary, limit, encoded
        self._found: dict[tuple[int, int], tuple[float, list[list[Hypothesis]]]] = {}

    def decode(self, settings: TextDecoding) -> list[TranslatedText]:
        candidates = self.candidates(settings.beam_width, settings.length_penalty)
        return [self.translated(best_hypothesis(found, settings.length_penalty).labels) for found in candidates]

    def candidates(self, width: int, penalty: float, count: int = 1) -> list[list[Hypothesis]]:
        """Returns the texts that the search found for each clip. They include its `count` best."""

        def search(clips: list[int], encoded: np.ndarray, lengths: np.ndarray) -> list[list[Hypothesis]]:
            return jax.device_get(self._search(encoded, lengths, penalty, width=width, count=count)).hypotheses()

        if (width, count) not in self._found or self._found[width, count][0] < penalty:
            # The weights may span hosts, which must all start their programs in one order.
            self._found[width, count] = (penalty, map_batches(search, self.encoded, _BATCH_STEPS, threads=1))
        return self._found[width, count][1]

    def translated(self, tokens: tuple[int, ...]) -> TranslatedText:
        kept = tokens[: self._limit]
        return TranslatedText(join_tokens(self._vocabulary.decode(kept)), kept, kept != tokens)


@functools.partial(jax.jit, static_argnums=(0, 1), static_argnames=("width", "count"))
def search_texts(
    decoder: TextDecoder,
    limit: int,
    parameters: Any,
    encoded: Array,
    lengths: Array,
    penalty: Array,
    *,
    width: int,
    count: int = 1,
) -> Texts:
    batch, steps, _ = encoded.shape
    apply: Any = functools.partial(decoder.apply, {"params": parameters})
    positions = jnp.arange(steps)
    visible = jnp.broadcast_to(positions < lengths[:, None, None], (batch, width, steps))
    context = apply(encoded, positions, visible, method="context")

    def step(last: Array, place: Array, state: Any) -> tuple[Array, Any]:
        logits, state = apply(last[..., None], place, state, context, method="advance")
        return jax.nn.log_softmax(logits[:, :, 0]), state

    state = apply(batch, width, limit + 1, method="empty_state")
    return text_beam_search(step, state, lengths > 0, width, limit, penalty, count)
