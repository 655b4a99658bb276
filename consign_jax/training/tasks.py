"""What a stage optimises, and how it is judged on dev."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.config import AugmentConfig, Decoding, Preprocessing
from consign_jax.decoding.ensemble import Decoder
from consign_jax.decoding.language_model import LanguageModel
from consign_jax.evaluation.scoring import Scorer
from consign_jax.inference.network import Network
from consign_jax.models.consignformer import ConSignformer
from consign_jax.models.denoiser import Denoised, Denoiser
from consign_jax.models.inputs import Inputs, model_inputs
from consign_jax.ops.ctc import packed_ctc_loss
from consign_jax.ops.devices import by_rows
from consign_jax.pipeline.cache import PreparedClips
from consign_jax.pipeline.loader import Collator, load_batches
from consign_jax.pipeline.plan import BatchShape, plan_evaluation
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.training.state import random_key
from consign_jax.types import STRIDE, Batch, Variables


class Task(Protocol):
    @property
    def criterion(self) -> str:
        """The validation score that picks the best checkpoint. Lower is better."""

    @property
    def inputs(self) -> Collection[str]: ...

    def labels(self, clips: PreparedClips) -> Sequence[Sequence[int]] | None: ...

    def initialize(self, key: Array, batch: Batch) -> Variables: ...

    def loss(self, variables: Variables, batch: Batch, key: Array) -> tuple[Array, tuple[Any, dict[str, Array]]]: ...

    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Recognition:
    """The sum of every head's CTC loss (the paper's Eq. 5), averaged over the batch's clips."""

    model: ConSignformer
    preprocessing: Preprocessing
    augment: AugmentConfig
    vocabulary: Vocabulary
    protocol: str = "plain"
    criterion = "wer"

    @property
    def inputs(self) -> Collection[str]:
        return self.model.config.inputs

    def labels(self, clips: PreparedClips) -> Sequence[Sequence[int]]:
        return [self.vocabulary.encode(clip.glosses) for clip in clips.clips]

    def initialize(self, key: Array, batch: Batch) -> Variables:
        return dict(self.model.init(key, _inputs(self, batch), train=False))

    def loss(self, variables: Variables, batch: Batch, key: Array) -> tuple[Array, tuple[Any, dict[str, Array]]]:
        logits, statistics = _apply_in_training(self, variables, batch, key)
        stacked = jnp.stack(list(logits.values()))
        losses = jax.vmap(packed_ctc_loss, (0, None, None, None, None))(
            stacked, batch.starts // STRIDE, batch.lengths // STRIDE, batch.labels, batch.label_lengths
        )
        # +inf marks a clip with too few steps. NaN must stay, so that the step is dropped.
        counts = (batch.lengths > 0) & (losses != jnp.inf)
        by_head = jnp.where(counts, losses, 0).sum((1, 2)) / jnp.maximum(counts.sum((1, 2)), 1)
        return by_head.sum(), (statistics, {f"loss_{head}": by_head[i] for i, head in enumerate(logits)})

    def scorer(
        self,
        variables: Variables,
        clips: PreparedClips,
        shape: BatchShape,
        workers: int | None,
        language_model: LanguageModel | None = None,
    ) -> Scorer:
        network = Network(self.model, variables, self.preprocessing, workers)
        outputs = network.outputs(clips, clips.lengths, shape, self.model.config.all_heads)
        decoder = Decoder(outputs, self.model.config.ensemble_heads, language_model)
        return Scorer(clips.clips, decoder, self.vocabulary, self.protocol)

    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]:
        greedy = Decoding(rule=self.model.config.ensemble_heads[-1])
        heads = self.scorer(variables, dev, shape, workers).head_scores(greedy)
        return {**heads[greedy.rule], "heads": heads}


@dataclass(frozen=True)
class Denoising:
    """The mean squared error over the features that exist."""

    model: Denoiser
    preprocessing: Preprocessing
    augment: AugmentConfig
    criterion = "mse"
    inputs = ("joints",)

    def labels(self, clips: PreparedClips) -> None:
        return None

    def initialize(self, key: Array, batch: Batch) -> Variables:
        return dict(self.model.init(key, _inputs(self, batch), train=False))

    def loss(self, variables: Variables, batch: Batch, key: Array) -> tuple[Array, tuple[Any, dict[str, Array]]]:
        result, statistics = _apply_in_training(self, variables, batch, key)
        return result.squared_error(result.predicted) / jnp.maximum(result.valid.sum(), 1), (statistics, {})

    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]:
        """`input_mse` is the score of returning the noisy input. Every validation draws the same noise."""
        batches = load_batches(plan_evaluation(dev.lengths, shape), Collator(dev, shape, self.inputs), workers)
        sums = [self._errors(variables, jax.device_put(batch, by_rows()), i) for i, batch in enumerate(batches)]
        predicted, noisy, count = np.array(jax.device_get(sums), np.float64).sum(0).tolist()
        return {"mse": predicted / max(count, 1), "input_mse": noisy / max(count, 1)}

    @functools.partial(jax.jit, static_argnums=0)
    def _errors(self, variables: Variables, batch: Batch, index: Array) -> Array:
        rngs = {"noise": jax.random.fold_in(random_key(0), index)}
        result = self.model.apply(variables, _inputs(self, batch), train=False, rngs=rngs)
        assert isinstance(result, Denoised)
        return jnp.array(
            [result.squared_error(result.predicted), result.squared_error(result.noisy), result.valid.sum()]
        )


def _inputs(task: Recognition | Denoising, batch: Batch, key: Array | None = None) -> Inputs:
    augmentation = None if key is None else (key, task.augment)
    return model_inputs(batch, task.model.config, task.preprocessing, task.model.dtype, augmentation)


def _apply_in_training(
    task: Recognition | Denoising, variables: Variables, batch: Batch, key: Array
) -> tuple[Any, Any]:
    """The model's output and its new batch statistics."""
    view_key, dropout_key, noise_key = jax.random.split(key, 3)
    rngs = {"dropout": dropout_key, "noise": noise_key}
    output, updated = task.model.apply(
        variables, _inputs(task, batch, view_key), train=True, rngs=rngs, mutable="batch_stats"
    )
    return output, updated["batch_stats"]
