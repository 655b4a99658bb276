"""Implements ConSignformer's pretraining task, which needs no labels."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.loader import Collator, load_batches
from consign_jax.batching.plan import BatchShape, plan_evaluation
from consign_jax.config import PretrainConfig
from consign_jax.devices.mesh import own_share, replicated, to_devices
from consign_jax.models.denoiser import Denoised, Denoiser
from consign_jax.training.state import random_key
from consign_jax.training.tasks.task import Loss, Task
from consign_jax.types import Batch, Variables


@dataclass(frozen=True)
class Denoising(Task):
    """Learns to remove noise from keypoint features.

    The loss is the mean squared error over the features that are not missing.
    """

    settings: PretrainConfig

    criterion = "mse"

    @property
    def model(self) -> Denoiser:
        return Denoiser(self.card.architecture, self.settings.noise, self.dtype, self.settings.target)

    @property
    def reads(self) -> Collection[str]:
        return ("keypoints",)

    def is_stalled(self, scores: Mapping[str, Any]) -> bool:
        # The features are standardised, so predicting their mean gives an error of 1.
        return scores["mse"] > (0.9 if self.settings.target == "pose" else 0.999 * scores["input_mse"])

    def initialize(self, key: Array, batch: Batch) -> Variables:
        return dict(self.model.init(key, self.view(batch), train=False))

    def loss(self, variables: Variables, batch: Batch, key: Array) -> Loss:
        _, result, statistics = self.apply_in_training(self.model, variables, batch, key)
        return result.squared_error(result.predicted) / jnp.maximum(result.valid.sum(), 1), (statistics, {})

    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]:
        """Returns the mean squared error on dev as `mse`.

        `input_mse` is the error of a model that just returns its noisy input. Every validation draws the same noise.
        """
        collator = Collator(dev, shape, self.inputs, share=own_share(shape.rows, shape.row_frames))
        batches = load_batches(plan_evaluation(dev.lengths, shape), collator, workers, to_devices)
        variables = jax.device_put(variables, replicated())
        sums = [self._errors(variables, batch, i) for i, batch in enumerate(batches)]
        predicted, noisy, count = np.array(jax.device_get(sums), np.float64).sum(0).tolist()
        return {"mse": predicted / max(count, 1), "input_mse": noisy / max(count, 1)}

    @functools.partial(jax.jit, static_argnums=0)
    def _errors(self, variables: Variables, batch: Batch, index: Array) -> Array:
        rngs = {"noise": jax.random.fold_in(random_key(0), index)}
        result = self.model.apply(variables, self.view(batch), train=False, rngs=rngs)
        assert isinstance(result, Denoised)
        return jnp.array(
            [result.squared_error(result.predicted), result.squared_error(result.noisy), result.valid.sum()]
        )
