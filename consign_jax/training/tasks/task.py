"""Defines `Task`, the interface between the training loop and a stage."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.plan import BatchShape
from consign_jax.config import AugmentConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.inference.network import Network
from consign_jax.models.inputs import Inputs, model_inputs
from consign_jax.parts import INPUTS
from consign_jax.storage.model_folder import ModelCard, StoredModel
from consign_jax.types import Batch, FlatVariables, Variables

# A task's `loss` returns the loss, the new batch statistics and the named parts of the loss.
Loss = tuple[Array, tuple[Any, dict[str, Array]]]


@dataclass(frozen=True)
class Task(ABC):
    card: ModelCard  # This describes the model to train, with the plain decoding that validation uses.
    augment: AugmentConfig
    dtype: DTypeLike

    criterion: ClassVar[str]  # This names the validation score that picks the best checkpoint.
    higher_is_better: ClassVar[bool] = False

    @property
    def reads(self) -> Collection[str]:
        """The kinds of input that `view` makes."""
        return self.card.architecture.reads

    @property
    def inputs(self) -> Collection[str]:
        """The arrays that the task needs in each batch."""
        return {INPUTS[kind].source for kind in self.reads}

    def targets(self, clips: Sequence[Clip], shape: BatchShape) -> dict[str, np.ndarray]:
        """Returns the training targets by the names of their `Batch` fields. Each array has a row for each clip."""
        return {}

    def steps_needed(self, clips: Sequence[Clip]) -> list[int]:
        """Returns the fewest steps that each clip needs. A clip is left out of an epoch in which it has fewer."""
        return [0] * len(clips)

    def is_stalled(self, scores: Mapping[str, Any]) -> bool:
        """Returns whether the scores of `validate` are hardly better than those of a model that has learnt nothing."""
        return False

    def rate(self, path: tuple[str, ...]) -> float:
        """Returns the factor on a parameter's learning rate. If it is 0, no gradient is computed for the parameter."""
        return 1.0

    def adopt(self, taken: FlatVariables) -> FlatVariables:
        """Returns the weights that the stage takes over, under the keys that they have among its own variables."""
        return taken

    @abstractmethod
    def initialize(self, key: Array, batch: Batch) -> Variables: ...

    @abstractmethod
    def loss(self, variables: Variables, batch: Batch, key: Array) -> Loss: ...

    @abstractmethod
    def validate(
        self, variables: Variables, dev: PreparedClips, shape: BatchShape, workers: int | None
    ) -> dict[str, Any]: ...

    def with_remat(self, remat: bool) -> Self:
        architecture = self.card.architecture.model_copy(update={"remat": remat})
        return replace(self, card=self.card.model_copy(update={"architecture": architecture}))

    def view(self, batch: Batch, key: Array | None = None) -> Inputs:
        """Returns the model's inputs for a batch. They are augmented if a `key` is given."""
        augmentation = None if key is None else (key, self.augment)
        return model_inputs(
            batch, self.card.architecture, self.card.preprocessing, self.dtype, augmentation, self.reads
        )

    def apply_in_training(
        self, module: nn.Module, variables: Variables, batch: Batch, key: Array, train: bool = True, **options: Any
    ) -> tuple[Inputs, Any, Any]:
        """Runs `module` on an augmented batch, and returns the inputs, the output and the new batch statistics."""
        view_key, dropout_key, noise_key = jax.random.split(key, 3)
        inputs, rngs = self.view(batch, view_key), {"dropout": dropout_key, "noise": noise_key}
        output, updated = module.apply(variables, inputs, train=train, rngs=rngs, mutable="batch_stats", **options)
        return inputs, output, updated["batch_stats"]

    def network(self, variables: Variables, shape: BatchShape, workers: int | None) -> Network:
        return Network(StoredModel(self.card, variables, None), self.dtype, shape, workers)
