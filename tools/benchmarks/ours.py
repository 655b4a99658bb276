"""Measures consign_jax's training step, loader and network, as the training recipe runs them."""

import functools
import json
import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

from benchmarks import work
from consign_jax.batching.cache import Entry, PreparedClips
from consign_jax.batching.loader import Collator, load_batches, target_tables
from consign_jax.batching.plan import BatchShape
from consign_jax.config import Config, Decoding, ModelConfig, Preprocessing
from consign_jax.decoding.ensemble import Decoder
from consign_jax.devices.mesh import mesh_for, replicated, to_devices
from consign_jax.devices.precision import first_loss_scale, training_dtype
from consign_jax.files.locations import cache_folder
from consign_jax.inference.network import make_forward
from consign_jax.ops.cpu import keep_freed_memory
from consign_jax.recordings.jpeg import encode_frame
from consign_jax.recordings.records import Record
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import ModelCard
from consign_jax.training.fitting import fitted_step, memory_limit
from consign_jax.training.state import LOSS_SCALE, flattened, initial_state, make_optimizer, random_key
from consign_jax.training.tasks.recognition import Recognition
from consign_jax.training.tasks.translation import Translation
from consign_jax.types import WHOLEBODY

PHOENIX = Preprocessing(fps=25, frame_size=work.FRAME_SIZE, stored_size=work.FRAME_SIZE, keypoint_count=WHOLEBODY)
_LEARNING_RATE = np.float32(1e-4)


def make_task(model: ModelConfig, precision: str = "auto") -> Recognition:
    card = ModelCard(
        architecture=model,
        preprocessing=PHOENIX,
        row_frames=512,
        decoding=Decoding(rule=model.ensemble_heads[-1]),
        glosses=tuple(map(str, range(work.GLOSSES))),
        tokens=tuple(map(str, range(work.WORDS))),
    )
    common = (card, Config().augment, training_dtype(precision))
    return Translation(*common, Config().stages.translation, list) if model.translator else Recognition(*common)


def make_collator(task: Recognition, shape: BatchShape) -> Collator:
    """Returns a collator of random clips, each of which is read as one record from a real cache file.

    The JPEG frames are about as large as real ones.
    """
    random, lengths = np.random.default_rng(0), work.clip_lengths(1000)
    shard, entries = cache_folder() / "bench.array_record", {}
    images = [
        encode_frame(cv2.resize(random.integers(0, 256, (26, 21, 3), np.uint8), work.FRAME_SIZE)) for _ in range(8)
    ]
    writer = ArrayRecordWriter(str(shard), "group_size:1,uncompressed")
    for length in sorted({16 * -(-length // 16) for length in lengths}):
        points = random.uniform(-0.8, 0.8, (length, 79, 2))
        writer.write(Record(length, images * (length // 8), points).to_bytes())
        entries[length] = Entry(Path(shard), len(entries), length, "", {})
    writer.close()
    records = PreparedClips((), tuple(entries[16 * -(-length // 16)] for length in lengths), PHOENIX)

    def sequences(classes: int, frames_each: int) -> list[Sequence[int]]:
        return [random.integers(1, classes + 1, max(1, min(n, shape.row_frames) // frames_each)) for n in lengths]

    targets = target_tables("label", sequences(work.GLOSSES, work.FRAMES_PER_GLOSS))
    if task.card.architecture.translator:
        targets |= target_tables("token", sequences(work.WORDS, work.FRAMES_PER_WORD))
    return Collator(records, shape, task.inputs, targets)


class Training:
    def __init__(self, model: ModelConfig) -> None:
        self.task, self.shape = make_task(model), work.batch_shape(model)
        self.collator, self.rows = make_collator(self.task, self.shape), work.typical_batch(self.shape)
        self.batch, self.key = to_devices(self.collator(self.rows)), random_key(0)
        self.mesh, self.loss_scale = mesh_for(self.shape.rows), first_loss_scale(self.task.dtype)

    def start(self) -> float:
        """Initialises the model, compiles the step and runs it once. Returns how many seconds all that took."""
        started, optimizer = time.perf_counter(), make_optimizer(Config().optimizer)
        fresh = jax.jit(lambda key, x: initial_state(self.task.initialize(key, x), optimizer))(self.key, self.batch)
        self.state = jax.device_put(flattened(jax.device_get(fresh), self.task.rate, self.mesh), replicated(self.mesh))
        del fresh
        self.step, self.remat = fitted_step(self.task, optimizer, self.mesh, self.state, self.batch, memory_limit())
        self.run([self.batch])
        return time.perf_counter() - started

    def run(self, batches: Any) -> None:
        previous = None
        for batch in batches:
            self.state, metrics = self.step(self.state, batch, self.key, _LEARNING_RATE, self.loss_scale)
            jax.block_until_ready(previous)
            previous, self.loss_scale = metrics, metrics.get(LOSS_SCALE)
        if not np.isfinite(metrics["loss"]):
            raise RuntimeError("a step was not finite")


def training(name: str, *more: str) -> dict[str, Any]:
    run = Training(work.MODELS[name])
    in_a_row = 1 if work.IS_QUICK else 5
    run.start()
    # As on PyTorch's side, two untimed steps come first, so that the memory has already been touched.
    run.run([run.batch])
    seconds = work.seconds(lambda: run.run([run.batch] * in_a_row)) / in_a_row
    result = {"frames_per_second": work.real_frames(run.rows) / seconds, "seconds": seconds, "remat": run.remat}
    result["peak_gib"] = peak_gib()
    if "epoch" in more:
        plan = work.planned_batches(run.shape)[: 4 if work.IS_QUICK else None]
        result["epoch_seconds"] = work.seconds(lambda: run.run(load_batches(plan, run.collator, None, to_devices)), 1)
        result["bare_seconds"] = seconds * len(plan)
        full = work.planned_batches(work.batch_shape(work.MODELS[name], quick=False), clips=7096)
        result["real_frames_percent"] = 100 * sum(map(work.real_frames, full)) / (1024 * len(full))
    return result


def first_step() -> dict[str, Any]:
    return {"seconds": Training(work.MODELS["train_joint"]).start()}


def inference() -> dict[str, Any]:
    run = Training(work.MODELS["inference"])
    task, variables = run.task, jax.jit(run.task.initialize)(run.key, run.batch)
    heads = task.card.architecture.ensemble_heads
    forward = functools.partial(make_forward(run.mesh), task.encoder, PHOENIX, heads)
    jax.device_get(forward(variables, run.batch))
    seconds = work.seconds(lambda: jax.device_get(forward(variables, run.batch)))
    return {"frames_per_second": work.real_frames(run.rows) / seconds, "peak_gib": peak_gib()}


def ctc_loss() -> dict[str, Any]:
    run = Training(work.MODELS["train_joint"])
    size = (run.shape.rows, run.shape.row_frames // 4, work.GLOSSES + 1)
    logits = {head: jax.random.normal(run.key, size) for head in run.task.card.architecture.all_heads}
    gradient = jax.jit(jax.grad(lambda logits, batch: sum(run.task.gloss_losses(logits, batch).values())))
    jax.block_until_ready(gradient(logits, run.batch))
    return {"seconds": work.seconds(lambda: jax.block_until_ready(gradient(logits, run.batch)), 20)}


def beam_search() -> dict[str, Any]:
    settings = Decoding(rule="head", beam_width=10)
    return work.timed_search(lambda outputs: lambda: Decoder({"head": outputs}, ["head"]).decode(settings))


def loader() -> dict[str, Any]:
    """Measures how fast one worker on one core fills batches of the paper's size."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    model = work.MODELS["train_joint"]
    shape = work.batch_shape(model, quick=False)
    collator, plan = make_collator(make_task(model), shape), work.planned_batches(shape)[:16]
    seconds = work.seconds(lambda: deque(load_batches(plan, collator, 1), maxlen=0), 3)
    return {
        "frames_per_second": sum(map(work.real_frames, plan)) / seconds,
        "batch_mb": sum(x.nbytes for x in jax.tree.leaves(collator(plan[0]))) / 1e6,
    }


def memory() -> dict[str, Any]:
    Training(ModelConfig(remat=True)).start()
    return {"gib": peak_gib()}


def peak_gib() -> float:
    statistics = jax.devices()[0].memory_stats()
    return statistics["peak_bytes_in_use"] / 2**30 if statistics else work.process_peak_gib()


if __name__ == "__main__":
    keep_freed_memory()
    keep_compiled_programs(cache_folder())
    name, *more = sys.argv[2:]
    result = training(name, *more) if name.startswith("train_") else globals()[name]()
    print(json.dumps({"device": jax.devices()[0].device_kind, **result}))
