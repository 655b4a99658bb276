"""Implements the task of recognising glosses in video, with the CTC loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.loader import target_tables
from consign_jax.batching.plan import BatchShape
from consign_jax.config import LossConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.evaluation.scoring import Scorer
from consign_jax.models.build import Encoder, build_encoder
from consign_jax.ops.agreement import divergence_from_mean
from consign_jax.ops.ctc import packed_ctc_loss
from consign_jax.ops.packing import PADDING, clip_slots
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
    weights: LossConfig = field(default=LossConfig(), kw_only=True)

    criterion = "wer"

    @property
    def encoder(self) -> Encoder:
        return build_encoder(self.card.architecture, len(self.card.glosses), self.dtype)

    def targets(self, clips: Sequence[Clip], shape: BatchShape) -> dict[str, np.ndarray]:
        vocabulary, row_steps = Vocabulary(self.card.glosses), shape.row_frames // shape.stride
        # A clip with more glosses than a row has steps gets no labels, because they would only widen every batch.
        labels = [vocabulary.encode(clip.glosses) if len(clip.glosses) <= row_steps else () for clip in clips]
        return target_tables("label", labels)

    def steps_needed(self, clips: Sequence[Clip]) -> list[int]:
        return [steps_needed(clip.glosses) for clip in clips]

    def is_stalled(self, scores: Mapping[str, Any]) -> bool:
        return scores["wer"] > 90

    def rate(self, path: tuple[str, ...]) -> float:
        return float(not any(path[: len(frozen)] == frozen for frozen in self.encoder.frozen_modules()))

    def initialize(self, key: Array, batch: Batch) -> Variables:
        return dict(self.encoder.init(key, self.view(batch), train=False))

    def loss(self, variables: Variables, batch: Batch, key: Array) -> Loss:
        if self.weights.consistency:
            # Each row is shown twice, and the two copies are augmented independently.
            batch = jax.tree.map(lambda x: jnp.repeat(x, 2, axis=0), batch)
        _, logits, statistics = self.apply_in_training(self.encoder, variables, batch, key)
        parts = self.gloss_losses(logits, batch) | self._agreement_losses(logits, batch)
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

    def _agreement_losses(self, logits: Mapping[str, Array], batch: Batch) -> dict[str, Array]:
        """Returns the losses that pull two views of a clip together, and the heads towards their ensemble.

        As CTC is, each is summed over a clip's steps and over the heads, and averaged over the clips.
        """
        model, losses = self.card.architecture, {}
        in_clip = clip_slots(batch.starts, batch.lengths, batch.row_frames)[:, :: model.stride] != PADDING
        clips = jnp.maximum((batch.lengths > 0).sum(), 1)
        if weight := self.weights.consistency:
            views = jnp.stack([jnp.stack([x[copy::2] for x in logits.values()]) for copy in (0, 1)])
            losses["loss_consistency"] = weight * divergence_from_mean(views, in_clip[::2]) / clips
        if (weight := self.weights.self_distillation) and len(model.ensemble_heads) > 1:
            heads = jnp.stack([logits[head] for head in model.ensemble_heads])
            losses["loss_self_distillation"] = weight * divergence_from_mean(heads, in_clip) / clips
        return losses

    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]:
        return Scorer(self.network(variables, shape, workers), dev, self.card.protocol).summary()
