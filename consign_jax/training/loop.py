"""Implements the training loop that every stage runs."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from consign_jax.batching.chains import training_clips
from consign_jax.batching.loader import Collator, load_batches
from consign_jax.batching.plan import BatchShape, plan_training
from consign_jax.config import Config
from consign_jax.devices.mesh import from_all_hosts, is_lead, is_one_host, mesh_for, own_share, replicated, to_devices
from consign_jax.devices.precision import first_loss_scale
from consign_jax.errors import UserError, listing
from consign_jax.progress import log
from consign_jax.storage.checkpoints import Checkpoints
from consign_jax.training.fitting import fitted_step, memory_limit
from consign_jax.training.monitor import Callback, Monitor
from consign_jax.training.signals import StopRequest, deferred_signals
from consign_jax.training.stages import Stage
from consign_jax.training.start import overlay
from consign_jax.training.state import (
    LOSS_SCALE,
    MODEL,
    TrainState,
    flattened,
    initial_state,
    learning_rates,
    make_optimizer,
    model_variables,
    random_key,
    unflattened,
)
from consign_jax.types import STRIDE, Batch, FlatVariables, Variables, steps_for

_MOST_SKIPPED_IN_A_ROW = 25
# A healthy stage has learnt something this many epochs after its warm-up.
_EPOCHS_TO_START = 4


class Best(NamedTuple):
    """The best weights so far. They are saved with the state, so that the two can never disagree."""

    variables: Variables
    scores: dict[str, Any]  # The dev scores and the step of these weights. It is empty before the first validation.


class StageRun:
    """Trains one stage, from its last checkpoint if it has one."""

    def __init__(
        self, stage: Stage, config: Config, shape: BatchShape, folder: Path, callback: Callback | None = None
    ) -> None:
        self.stage, self.config, self.shape, self.folder, self.callback = stage, config, shape, folder, callback
        self.seed, self.dev = zlib.crc32(f"{config.seed} {stage.name}".encode()) >> 1, stage.clips.split("dev")
        augment, epochs = stage.task.augment, stage.settings.epochs
        self.train, by_epoch = training_clips(stage.clips.split("train"), augment, shape.row_frames, epochs, self.seed)
        needed = stage.task.steps_needed(self.train.clips)
        self.plan = plan_training(self.train.lengths, needed, shape, augment, by_epoch, self.seed)
        # A chain is named after its first clip, and each epoch has chains of its own.
        self.too_short: Counter[str] = Counter()
        for clip, count in self.plan.too_short.items():
            self.too_short[self.train.clips[clip].id] += count
        self._report_unfit_clips(needed)
        self.steps = len(self.plan.batches)
        targets = stage.task.targets(self.train.clips, shape)
        self.collator = Collator(self.train, shape, stage.task.inputs, targets, own_share(shape.rows, shape.row_frames))
        self.mesh, self.loss_scale = mesh_for(shape.rows), first_loss_scale(stage.task.dtype)
        self.rates = learning_rates(stage.settings.learning_rate, stage.optimizer.warmup, self.steps)
        self.optimizer = make_optimizer(stage.optimizer)
        every = stage.settings.validate_every
        self.validation_steps = {*self.plan.epoch_ends[every - 1 :: every], self.steps}
        patience = _EPOCHS_TO_START + int(stage.optimizer.warmup * epochs)
        # From this step on, a model that has learnt nothing is reported, once.
        self.stall_step = self.plan.epoch_ends[patience - 1] if 2 * patience <= epochs else math.inf

    def run(self, inherited: Callable[[], FlatVariables]) -> tuple[Variables, dict[str, Any]]:
        """Returns the weights that did best on dev, and the stage's results."""
        with closing(Checkpoints(self.folder / "checkpoints")) as checkpoints:
            example = to_devices(self.collator(self.plan.batches[0]))
            state, best = self._start(checkpoints, inherited, example)
            state = jax.device_put(flattened(state, self.stage.task.rate, self.mesh), replicated(self.mesh))
            train_step = fitted_step(self.stage.task, self.optimizer, self.mesh, state, example, memory_limit()).run
            del example
            with deferred_signals() as stop:
                state, best = self._train(train_step, state, best, checkpoints, stop)
                checkpoints.wait()
        if not best.scores:
            raise self._diverged("no validation gave a finite score")
        return best.variables, {
            **best.scores,
            "steps": self.steps,
            "non_finite_steps": int(state.skipped),
            "too_short": dict(self.too_short),
        }

    def _start(
        self, checkpoints: Checkpoints, inherited: Callable[[], FlatVariables], example: Batch
    ) -> tuple[TrainState, Best]:
        """Returns the stage's first state and best weights, as host arrays.

        They come from the latest checkpoint if there is one, and are initialised otherwise.
        """

        def fresh_state(key: Any, batch: Any, taken: FlatVariables) -> TrainState:
            return initial_state(overlay(self.stage.task.initialize(key, batch), taken), self.optimizer)

        key = random_key(self.seed + 1)
        if checkpoints.latest_step is None:
            state = jax.device_get(jax.jit(fresh_state, out_shardings=replicated(self.mesh))(key, example, inherited()))
            best = Best({name: state.variables[name] for name in MODEL}, {})
            size = sum(x.size for x in jax.tree.leaves(state.variables["params"]))
            log.info(
                f"stage {self.stage.name}: {size:,} parameters, {self.stage.settings.epochs} epochs, {self.steps} steps"
            )
            return state, best
        like = jax.eval_shape(fresh_state, key, example, {})
        arrays, scores = checkpoints.restore({"state": like, "best": {name: like.variables[name] for name in MODEL}})
        log.info(f"resuming stage {self.stage.name} at step {arrays['state'].step} of {self.steps}")
        stored_scale = scores.pop(LOSS_SCALE, None)
        if self.loss_scale and stored_scale:
            self.loss_scale = np.float32(stored_scale)
        return arrays["state"], Best(arrays["best"], scores)

    def _train(
        self,
        train_step: jax.stages.Compiled,
        state: TrainState,
        best: Best,
        checkpoints: Checkpoints,
        stop: StopRequest,
    ) -> tuple[TrainState, Best]:
        first, logging = int(state.step), self.config.logging
        key = random_key(self.seed)
        saved_at = time.monotonic()
        batches = load_batches(self.plan.batches[first:], self.collator, self.config.data.workers, to_devices)
        monitor = Monitor(
            self.stage.name, self.folder / "events" if is_lead() else None, first, self.steps, self.callback
        )
        with closing(monitor), closing(batches):
            previous = None
            for step, batch in enumerate(monitor.timed(batches), start=first + 1):
                state, metrics = train_step(state, batch, key, self.rates[step - 1], self.loss_scale)
                self.loss_scale = metrics.get(LOSS_SCALE)
                # One step stays queued, so the device never idles and a signal is answered promptly.
                jax.block_until_ready(previous)
                previous = metrics
                monitor.record(metrics, sum(piece.frames for row in self.plan.batches[step - 1] for piece in row))
                validates = step in self.validation_steps or step == self.stall_step
                reports = validates or step == first + 1 or step % logging.every_steps == 0
                if reports:
                    monitor.report(step, float(self.rates[step - 1]))
                    if int(state.skipped_in_a_row) >= min(_MOST_SKIPPED_IN_A_ROW, 1 + self.steps // 2):
                        raise self._diverged(f"the last {int(state.skipped_in_a_row)} steps were not finite")
                if validates:
                    best = self._validate(step, state, best, monitor)
                # All hosts must save and stop at the same step. Asking the others means waiting for them, so several
                # hosts do that only at the steps that report.
                if not reports and not is_one_host():
                    continue
                waited_long = time.monotonic() - saved_at >= logging.checkpoint_seconds
                stopping, is_due = from_all_hosts(stop.signal_number or 0, waited_long)
                if stopping or step == self.steps or is_due:
                    # The loss scale is saved in the notes and not in the state, so that a run can resume in another
                    # precision.
                    notes = best.scores | ({} if self.loss_scale is None else {LOSS_SCALE: float(self.loss_scale)})
                    checkpoints.save(step, {"state": unflattened(state), "best": best.variables}, notes)
                    saved_at = time.monotonic()
                if stopping:
                    stop.signal_number = stopping
                    log.info(f"saving stage {self.stage.name} at step {step}; the same command resumes it")
                    break
        return state, best

    def _validate(self, step: int, state: TrainState, best: Best, monitor: Monitor) -> Best:
        criterion, sign = self.stage.task.criterion, -1 if self.stage.task.higher_is_better else 1
        variables = model_variables(state)
        scores = self.stage.task.validate(variables, self.dev, self.shape, self.config.data.workers)
        if step >= self.stall_step and self.stage.task.is_stalled(scores):
            self._report_stall(step, scores[criterion])
        if step not in self.validation_steps:
            return best
        monitor.validated(step, scores)
        # A tie goes to the later weights, which have trained longer.
        no_worse = not best.scores or sign * scores[criterion] <= sign * best.scores[criterion]
        improved = math.isfinite(scores[criterion]) and no_worse
        log.info(
            f"{self.stage.name} step {step}: dev {criterion.upper()} {scores[criterion]:.4g}{' (best)' * improved}"
        )
        return Best(variables, {**scores, "best_step": step}) if improved else best

    def _report_stall(self, step: int, score: float) -> None:
        self.stall_step, stage = math.inf, self.stage
        log.warning(
            f"stage {stage.name} seems to have stalled: after {self.plan.epoch_ends.index(step) + 1} of "
            f"{stage.settings.epochs} epochs, its dev {stage.task.criterion.upper()} is {score:.4g}. If that does not "
            f"improve, lower stages.{self.config.stages.key(stage.name)}.learning_rate, raise optimizer.warmup, and "
            "check that the labels belong to the recordings."
        )

    def _report_unfit_clips(self, needed: list[int]) -> None:
        epochs, lengths = self.stage.settings.epochs, self.stage.clips.split("train").lengths
        numbers = {self.train.clips[clip].id: clip for clip in self.plan.too_short}
        lines = [
            f"{self.train.clips[numbers[name]]}: {self.train.lengths[numbers[name]]} frames for "
            f"{needed[numbers[name]]} steps, left out of {count} of {epochs} epochs"
            for name, count in self.too_short.most_common()
        ]
        cause = "too short for their glosses, at 4 frames a step and after stretching or fitting to a row"
        if not self.plan.batches:
            raise UserError(f"All train clips are {cause}:\n{listing(lines)}\nRaise data.fps or batch.row_frames.")
        if too_long := sum(length > self.shape.row_frames for length in lengths):
            log.warning(
                f"{self.stage.name}: {too_long} of {len(lengths)} train clips are longer than a row, and are sped up "
                f"to fit. To keep their speed, raise batch.row_frames to {STRIDE * steps_for(max(lengths))}."
            )
        if lines:
            log.warning(
                f"{self.stage.name}: {len(lines)} clips are {cause}, and give no gradient then:\n{listing(lines)}"
            )

    def _diverged(self, cause: str) -> UserError:
        return UserError(
            f"Stage {self.stage.name} diverged: {cause}. "
            f"Lower stages.{self.config.stages.key(self.stage.name)}.learning_rate "
            "or set optimizer.clip_norm, and give a new --workdir."
        )
