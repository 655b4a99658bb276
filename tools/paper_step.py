"""Takes joint training steps with the paper-size model on random data, and prints one JSON object.

It reports the loss, any weight whose gradient is zero or not finite, frames/s and memory. On a GPU:

    python tools/paper_step.py --precision bfloat16
"""

import argparse
import json
import time

import jax
import numpy as np
import optax

from consign_jax.config import Config, Preprocessing
from consign_jax.models.consignformer import ConSignformer
from consign_jax.ops.devices import activation_dtype, by_rows, replicated
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.training.state import initial_state, make_optimizer, make_step, random_key
from consign_jax.training.tasks import Recognition
from consign_jax.types import GAP, STRIDE, WHOLEBODY, Batch

# PHOENIX-2014T's frames, vocabulary, mean clip length and frames per gloss.
PHOENIX = Preprocessing(fps=25, frame_size=(210, 260), stored_size=(210, 260), keypoint_count=WHOLEBODY)
GLOSSES, CLIP_FRAMES, GLOSS_FRAMES = 1085, 116, 15


def random_batch(rows: int, row_frames: int) -> Batch:
    random = np.random.default_rng(0)
    clips = max(1, row_frames // CLIP_FRAMES)
    length = ((row_frames + GAP) // clips - GAP) // STRIDE * STRIDE
    labels = random.integers(1, GLOSSES + 1, (rows, clips, max(1, length // GLOSS_FRAMES)), np.int32)
    return Batch(
        starts=np.tile(np.arange(clips, dtype=np.int32) * (length + GAP), (rows, 1)),
        lengths=np.full((rows, clips), length, np.int32),
        frames=random.integers(0, 256, (rows, row_frames, 260, 210, 3), np.uint8),
        points=random.uniform(-0.8, 0.8, (rows, row_frames, 79, 2)).astype(np.float32),
        labels=labels,
        label_lengths=np.full((rows, clips), labels.shape[-1], np.int32),
    )


def measure(precision: str, rows: int, row_frames: int, steps: int) -> dict[str, object]:
    config = Config()
    vocabulary = Vocabulary([str(number) for number in range(GLOSSES)])
    model = ConSignformer(vocabulary.classes, config.model, activation_dtype(precision))
    task = Recognition(model, PHOENIX, config.augment, vocabulary)
    # With no decay, Adam's first moment after one step is a multiple of the gradient.
    optimizer = make_optimizer(config.optimizer.model_copy(update={"weight_decay": 0.0}), lambda step: 1e-4)
    batch, key = jax.device_put(random_batch(rows, row_frames), by_rows()), random_key(0)
    initialize = jax.jit(lambda key, x: initial_state(task.initialize(key, x), optimizer), out_shardings=replicated())
    state = initialize(key, batch)

    started = time.perf_counter()
    step = make_step(task.loss, optimizer).lower(state, batch, key).compile()
    compile_seconds = time.perf_counter() - started
    state, first = step(state, batch, key)
    gradients = jax.tree.leaves_with_path(jax.device_get(optax.tree.get(state.optimizer, "mu")))
    faulty = [jax.tree_util.keystr(path) for path, x in gradients if not (x.any() and np.isfinite(x).all())]
    parameters = sum(x.size for _, x in gradients)
    del gradients

    started, losses = time.perf_counter(), [first["loss"]]
    for _ in range(steps):
        state, metrics = step(state, batch, key)
        losses.append(metrics["loss"])
    jax.block_until_ready(state)
    seconds = time.perf_counter() - started
    memory = step.memory_analysis()
    return {
        "device": jax.devices()[0].device_kind,
        "precision": str(model.dtype),
        "parameters": parameters,
        "losses": [float(loss) for loss in losses],
        "non_finite_steps": int(state.skipped),
        "weights_without_a_finite_gradient": faulty,
        "compile_seconds": round(compile_seconds, 1),
        "frames_per_second": round(steps * int(batch.lengths.sum()) / seconds, 1),
        "compiled_memory_gib": round((memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 2**30, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--precision", default="auto", choices=("auto", "float32", "bfloat16"))
    parser.add_argument("--rows", type=int, default=max(2, jax.device_count()))
    parser.add_argument("--row-frames", type=int, default=512)
    parser.add_argument("--steps", type=int, default=10)
    print(json.dumps(measure(**vars(parser.parse_args()))))
