"""Implements the task of recognising glosses in video, with the CTC loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.loader import target_tables
from consign_jax.batching.plan import BatchShape
from consign_jax.evaluation.scoring import Scorer
from consign_jax.models.build import Encoder, build_encoder
from consign_jax.ops.ctc import packed_ctc_loss
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.training.tasks.task import Loss, Task
from consign_jax.types import Batch, Variables, steps_needed

# A user's loss takes each head's logits `[rows, steps, classes]` and the batch. Its result is added to the loss.
OwnLoss = Callable[[Mapping[str, Array], Batch], Array]


@dataclass(frozen=True)
class Recognition(Task):
    """Learns glosses.

    The loss is the sum of every head's CTC loss (ConSignformer's Eq. 5), averaged over the batch's clips.
    """

    own_loss: OwnLoss | None = field(default=None, kw_only=True)

    criterion = "wer"

    @property
    def encoder(self) -> Encoder:
        return build_encoder(self.card.architecture, len(self.card.glosses), self.dtype)

    def targets(self, clips: PreparedClips, shape: BatchShape) -> dict[str, np.ndarray]:
        vocabulary, row_steps = Vocabulary(self.card.glosses), shape.row_frames // shape.stride
        # A clip with more glosses than a row has steps gets no labels, because they would only widen every batch.
        labels = [vocabulary.encode(clip.glosses) if len(clip.glosses) <= row_steps else () for clip in clips.clips]
        return target_tables("label", labels)

    def steps_needed(self, clips: PreparedClips) -> list[int]:
        return [steps_needed(clip.glosses) for clip in clips.clips]

    def rate(self, path: tuple[str, ...]) -> float:
        return float(not any(path[: len(frozen)] == frozen for frozen in self.encoder.frozen_modules()))

    def initialize(self, key: Array, batch: Batch) -> Variables:
        return dict(self.encoder.init(key, self.view(batch), train=False))

    def loss(self, variables: Variables, batch: Batch, key: Array) -> Loss:
        _, logits, statistics = self.apply_in_training(self.encoder, variables, batch, key)
        parts = self.gloss_losses(logits, batch)
        return jnp.stack(list(parts.values())).sum(), (statistics, parts)

    def gloss_losses(self, logits: Mapping[str, Array], batch: Batch) -> dict[str, Array]:
        """Returns each head's CTC loss, and the user's own loss if there is one.

        A CTC loss is the mean over the clips that have glosses, and enough steps for them.
        """
        stride = self.card.architecture.stride
        losses = jax.vmap(packed_ctc_loss, (0, None, None, None, None))(
            jnp.stack(list(logits.values())),
            batch.starts // stride,
            batch.lengths // stride,
            batch.labels,
            batch.label_lengths,
        )
        # +inf marks a clip with too few steps. NaN must stay, so that the step is dropped.
        counts = (batch.lengths > 0) & (batch.label_lengths > 0) & (losses != jnp.inf)
        by_head = jnp.where(counts, losses, 0).sum((1, 2)) / jnp.maximum(counts.sum((1, 2)), 1)
        own = {"loss_own": self.own_loss(logits, batch)} if self.own_loss else {}
        return {f"loss_{head}": by_head[i] for i, head in enumerate(logits)} | own

    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]:
        return Scorer(self.network(variables, shape, workers), dev, self.card.protocol).summary()
