"""Implements the task of translating video into text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from consign_jax.batching.loader import target_tables
from consign_jax.batching.plan import BatchShape
from consign_jax.config import TranslationConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.models.build import DECODER, Encoder, build_decoder, build_encoder
from consign_jax.models.inputs import Inputs
from consign_jax.models.text_decoder import TextDecoder
from consign_jax.text.tokens import Splitter
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.training.tasks.recognition import Recognition
from consign_jax.training.tasks.task import Loss
from consign_jax.types import BOUNDARY, FEATURES, Batch, Variables


@dataclass(frozen=True)
class Translation(Recognition):
    """Learns to translate.

    The loss is each text's cross-entropy, averaged over the batch's clips, plus the weighted CTC losses of the clips
    that have glosses.
    """

    settings: TranslationConfig
    split_text: Splitter

    criterion = "bleu4"
    higher_is_better = True

    @property
    def decoder(self) -> TextDecoder:
        return build_decoder(self.card.architecture, len(self.card.tokens), self.dtype)

    @property
    def encoder(self) -> Encoder:
        """The encoder. If its ResNet does not learn, the ResNet's batch statistics are frozen too."""
        model = self.card.architecture
        if model.reads_single_frames and not self.settings.backbone_rate:
            model = model.model_copy(update={"encoder": model.encoder.model_copy(update={"frozen_layers": 4})})
        return build_encoder(model, len(self.card.glosses), self.dtype)

    @property
    def trains_encoder(self) -> bool:
        return self.card.architecture.reads_single_frames or self.settings.backbone_rate > 0

    def targets(self, clips: Sequence[Clip], shape: BatchShape) -> dict[str, np.ndarray]:
        vocabulary = Vocabulary(self.card.tokens)
        tables = target_tables("token", [vocabulary.encode(self.split_text(clip.text)) for clip in clips])
        return tables | (super().targets(clips, shape) if self.card.glosses else {})

    def steps_needed(self, clips: Sequence[Clip]) -> list[int]:
        """Returns 0 for every clip, because a clip that is too short for its glosses can still teach its text."""
        return [0] * len(clips)

    def is_stalled(self, scores: Mapping[str, Any]) -> bool:
        return scores["chrf"] < 10

    def rate(self, path: tuple[str, ...]) -> float:
        is_backbone = path[0] != DECODER and self.encoder.is_backbone(path)
        return super().rate(path) * (self.settings.backbone_rate if is_backbone else 1.0)

    def initialize(self, key: Array, batch: Batch) -> Variables:
        (encoder_key, decoder_key), inputs = jax.random.split(key), self.view(batch)
        outputs = (*self.card.architecture.all_heads, FEATURES)
        encoded, variables = self.encoder.init_with_output(encoder_key, inputs, train=False, outputs=outputs)
        decoder = self.decoder.init(decoder_key, *self._decoder_inputs(encoded[FEATURES], inputs, batch), train=False)
        return {**variables, "params": {**variables["params"], DECODER: decoder["params"]}}

    def loss(self, variables: Variables, batch: Batch, key: Array) -> Loss:
        encoder_key, decoder_key = jax.random.split(key)
        heads = self.card.architecture.all_heads if self.trains_encoder else ()
        inputs, outputs, statistics = self.apply_in_training(
            self.encoder, variables, batch, encoder_key, self.trains_encoder, outputs=(*heads, FEATURES)
        )
        arguments = self._decoder_inputs(outputs.pop(FEATURES), inputs, batch)
        parameters = {"params": variables["params"][DECODER]}
        logits: Any = self.decoder.apply(parameters, *arguments, train=True, rngs={"dropout": decoder_key})
        text_loss = self._cross_entropy(logits, batch)
        parts = self.gloss_losses(outputs, batch) if heads else {}
        loss = text_loss + self.settings.gloss_weight * sum(parts.values())
        return loss, (statistics, {"loss_text": text_loss, **parts})

    def _decoder_inputs(self, encoded: Array, inputs: Inputs, batch: Batch) -> tuple[Array, Array, Array, Array]:
        assert inputs.positions is not None
        stride = self.card.architecture.stride
        visible = inputs.slots[:, None, ::stride] == jnp.arange(batch.starts.shape[1])[:, None]
        return _bounded(batch)[..., :-1], encoded, inputs.positions[:, ::stride] // stride, visible

    def _cross_entropy(self, logits: Array, batch: Batch) -> Array:
        targets, smoothing = _bounded(batch)[..., 1:], self.settings.label_smoothing
        exact = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        uniform = jax.nn.logsumexp(logits, -1) - logits.mean(-1)
        is_clip = batch.lengths > 0
        counts = is_clip[..., None] & (jnp.arange(targets.shape[-1]) <= batch.token_lengths[..., None])
        return jnp.where(counts, (1 - smoothing) * exact + smoothing * uniform, 0).sum() / jnp.maximum(is_clip.sum(), 1)


def _bounded(batch: Batch) -> Array:
    """Returns the batch's tokens with a boundary token before and after each text."""
    inside = jnp.arange(batch.tokens.shape[-1]) < batch.token_lengths[..., None]
    return jnp.pad(jnp.where(inside, batch.tokens, BOUNDARY), [(0, 0), (0, 0), (1, 1)], constant_values=BOUNDARY)
