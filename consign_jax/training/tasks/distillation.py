"""Implements distillation, in which a small RGB-only student learns from the ensemble of a teacher's heads."""

from collections.abc import Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from consign_jax.config import DistilConfig
from consign_jax.models.consignformer import front_end_name
from consign_jax.models.front_ends import VideoFrontEnd
from consign_jax.ops.packing import PADDING
from consign_jax.training.tasks.recognition import Recognition
from consign_jax.training.tasks.task import Loss
from consign_jax.types import STRIDE, Batch, FlatVariables, Variables

# The collection that carries the teacher's variables through the stage.
TEACHER = "teacher"


@dataclass(frozen=True)
class Distillation(Recognition):
    """Trains a student on the glosses and on a teacher's outputs.

    The loss is CTC, plus the KL divergence at each step between the mean of the teacher's heads and the student. Both
    models see the same augmented clip.
    """

    settings: DistilConfig
    teacher: Recognition

    @property
    def inputs(self) -> Collection[str]:
        return {*super().inputs, *(self.teacher.inputs if self.settings.teacher_weight else ())}

    def adopt(self, taken: FlatVariables) -> FlatVariables:
        """Gives the `taken` weights to the teacher, and some of them to the student too.

        With `settings.inherit`, the student starts from those parts of the teacher's RGB stream that have the same
        sizes as its own.
        """
        student, teacher = self.card.architecture, self.teacher.card.architecture

        def same(*names: str) -> bool:
            return self.settings.inherit and all(getattr(student, name) == getattr(teacher, name) for name in names)

        def is_inherited(module: str, part: str, *rest: str) -> bool:
            # The front end's own variables are the pixel statistics that its S3D expects.
            in_s3d = module == front_end_name("rgb") and (part == VideoFrontEnd.backbone or not rest)
            return same("s3d_width", "s3d_depth") and (in_s3d or same("width", "layers", "heads"))

        kept = {key: value for key, value in taken.items() if "_apn" not in key[1]}
        inherited = {key: value for key, value in kept.items() if is_inherited(*key[1:])}
        return inherited | {(TEACHER, *key): value for key, value in kept.items() if self.settings.teacher_weight}

    def initialize(self, key: Array, batch: Batch) -> Variables:
        teacher = {TEACHER: self.teacher.initialize(key, batch)} if self.settings.teacher_weight else {}
        return super().initialize(key, batch) | teacher

    def loss(self, variables: Variables, batch: Batch, key: Array) -> Loss:
        inputs, logits, statistics = self.apply_in_training(self.encoder, variables, batch, key)
        parts = self.gloss_losses(logits, batch)
        if not self.settings.teacher_weight:
            return sum(parts.values(), jnp.zeros(())), (statistics, parts)
        teacher, temperature = self.teacher, self.settings.temperature
        _, heads, _ = teacher.apply_in_training(teacher.encoder, variables[TEACHER], batch, key, train=False)
        target = jnp.stack([jax.nn.softmax(x / temperature) for x in heads.values()]).mean(0)
        by_step = (
            jax.scipy.special.xlogy(target, target) - target * jax.nn.log_softmax(logits["rgb"] / temperature)
        ).sum(-1)
        divergence = jnp.where(inputs.slots[:, ::STRIDE] != PADDING, by_step, 0).sum() / (batch.lengths > 0).sum()
        loss = sum(parts.values()) + self.settings.teacher_weight * temperature**2 * divergence
        return loss, (statistics, {**parts, "loss_teacher": divergence})
