"""Provides a corpus as packed and augmented batches, for a training loop of your own."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from consign_jax.batching.loader import Collator, load_batches, target_tables
from consign_jax.batching.plan import BatchShape, plan_evaluation, plan_training
from consign_jax.config import DEFAULT_ROWS
from consign_jax.config_file import ConfigSource, resolve_config
from consign_jax.corpora.corpus import Clip
from consign_jax.errors import UserError
from consign_jax.models.inputs import Inputs, model_inputs
from consign_jax.training.data import open_corpora, prepare_corpora
from consign_jax.training.state import random_key
from consign_jax.types import steps_needed


class PackedBatch(NamedTuple):
    """A batch of R rows that hold up to M clips each. `packed_ctc_loss` takes the last four fields, in this order."""

    inputs: Inputs
    clips: Int[np.ndarray, "R M"]  # Each slot holds its clip's index in `Dataset.clips(split)`, or -1 if it is empty.
    starts: Int[np.ndarray, "R M"]  # Each clip starts at this step of the model's output.
    steps: Int[np.ndarray, "R M"]  # Each clip has this many steps. An empty slot has 0.
    labels: Int[np.ndarray, "R M L"]  # Class n is `Dataset.glosses[n - 1]`.
    label_lengths: Int[np.ndarray, "R M"]


class Dataset:
    """Checks and prepares the corpus of a config, as `train` does.

    Args:
        config: A bundled config's name, a file's path, or settings from `load_config`.

    Attributes:
        config: The checked settings. `config.model` is what `ConSignformer` and the other modules take.
        glosses: The training glosses. Class 0 is the blank, so there are `len(glosses) + 1` classes.
    """

    def __init__(self, config: ConfigSource) -> None:
        self.config = config = resolve_config(config)
        # Pretraining would ask for keypoints that these batches do not need.
        needed = resolve_config(config, {"stages.pretrain.epochs": "0"})
        self._data = prepare_corpora(needed, open_corpora(needed))
        self.glosses = self._data.glosses.entries
        batch = config.batch
        self._shape = BatchShape(batch.rows or DEFAULT_ROWS, batch.row_frames, batch.max_clips, config.model.stride)
        inputs = functools.partial(model_inputs, config=config.model, preprocessing=self._data.main.preprocessing)
        self._plain = jax.jit(lambda batch: inputs(batch, dtype=jnp.float32))
        self._augmented = jax.jit(
            lambda batch, key: inputs(batch, dtype=jnp.float32, augmentation=(key, config.augment))
        )

    def clips(self, split: str) -> tuple[Clip, ...]:
        """Returns the clips of "train", "dev" or "test", each with its `id`, `glosses`, `text` and `signer`."""
        return self._data.main.split(split).clips

    def batches(self, split: str = "train", epochs: int = 1, seed: int = 0) -> Iterator[PackedBatch]:
        """Yields batches that all have the same shape, and reads them in the background.

        Train batches are shuffled and augmented anew in each of the `epochs`, as the `seed` decides. Dev and test
        batches are neither shuffled nor augmented, and come only once. In those splits, a clip that is longer than a
        row comes as several windows, and a gloss that train lacks is left out of the labels. Clips are never
        chained, whatever `augment.chain` and `augment.join` say.
        """
        clips, numbers, stride = self._data.main.split(split), self._data.glosses.numbers, self._shape.stride
        if not clips:
            raise UserError(f"The corpus has no {split} split.")
        is_train, augment = split == "train", self.config.augment
        labels = [[numbers[gloss] for gloss in clip.glosses if gloss in numbers] for clip in clips.clips]
        if is_train:
            needed, by_epoch = list(map(steps_needed, labels)), [range(len(clips))] * epochs
            plan = list(plan_training(clips.lengths, needed, self._shape, augment, by_epoch, seed).batches)
        else:
            plan = plan_evaluation(clips.lengths, self._shape)
        collator = Collator(clips, self._shape, self.config.model.inputs, target_tables("label", labels))
        batches, key = load_batches(plan, collator, self.config.data.workers), random_key(seed)
        for step, (rows, batch) in enumerate(zip(plan, batches, strict=True)):
            inputs = self._augmented(batch, jax.random.fold_in(key, step)) if is_train else self._plain(batch)
            indices = np.full(batch.starts.shape, -1, np.int32)
            for row, pieces in zip(indices, rows, strict=False):
                row[: len(pieces)] = [piece.clip for piece in pieces]
            yield PackedBatch(
                inputs, indices, batch.starts // stride, batch.lengths // stride, batch.labels, batch.label_lengths
            )
