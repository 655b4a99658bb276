"""Defines the work that consign_jax and every baseline are given: random data in the shape of PHOENIX-2014T."""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

from consign_jax.batching.plan import BatchShape, Rows, plan_training
from consign_jax.config import Config, ModelConfig
from consign_jax.metrics.wer import word_error_rate

FRAME_SIZE, GLOSSES, WORDS, TEST_CLIPS = (210, 260), 1085, 2887, 642
FRAMES_PER_GLOSS, FRAMES_PER_WORD = 15, 8
# These are the lengths of PHOENIX-2014T's dev clips in frames, at every fifth percentile.
_LENGTHS = (16, 40, 50, 60, 67, 76, 83, 89, 94, 100, 105, 111, 115, 121, 127, 135, 144, 155, 165, 184, 272)

MODELS = {
    "train_rgb": ModelConfig(streams=("rgb",), apn=False),
    "train_heatmap": ModelConfig(streams=("heatmap",), apn=False),
    "train_joint": ModelConfig(),
    "train_translation": ModelConfig(translator="spatio_temporal"),
    "inference": ModelConfig(apn=False),
}
IS_QUICK = sys.argv[1:2] == ["quick"]


def clip_lengths(count: int) -> list[int]:
    shares = np.random.default_rng(0).uniform(0, len(_LENGTHS) - 1, count)
    return np.interp(shares, range(len(_LENGTHS)), _LENGTHS).round().astype(int).tolist()


def batch_shape(model: ModelConfig, quick: bool = IS_QUICK) -> BatchShape:
    """Returns the paper's batch shape, or with `quick` a shape that holds one clip, sped up to fit."""
    return BatchShape(1, 32, 1, model.stride) if quick else BatchShape(2, 512, 8, model.stride)


def planned_batches(shape: BatchShape, clips: int = 1000) -> Sequence[Rows]:
    return plan_training(clip_lengths(clips), [0] * clips, shape, Config().augment, [range(clips)], 0).batches


def real_frames(rows: Rows) -> int:
    return sum(piece.frames for row in rows for piece in row)


def typical_batch(shape: BatchShape) -> Rows:
    """Returns the planned batch that has the median number of real frames, which are those that are not padding."""
    batches = sorted(planned_batches(shape), key=real_frames)
    return batches[len(batches) // 2]


def seconds(run: Callable[[], object], repeats: int = 3 if IS_QUICK else 20) -> float:
    """Returns the median time of `run`. It must wait for its device, and must have been run once already."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return median(times)


def process_peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def ctc_outputs() -> tuple[list[np.ndarray], list[list[int]]]:
    """Returns random log-probabilities for each test clip, and each clip's true labels.

    The log-probabilities are peaked as a trained model's are, with a doubtful gloss now and then.
    """
    random, outputs, references = np.random.default_rng(0), [], []
    for frames in clip_lengths(TEST_CLIPS):
        steps, count = -(-frames // 4), max(1, frames // FRAMES_PER_GLOSS)
        logits = random.standard_normal((steps, GLOSSES + 1), np.float32)
        labels, rivals = random.integers(1, GLOSSES + 1, (2, count))
        spikes = (np.arange(count) * steps) // count
        logits[:, 0] += 13
        logits[spikes, labels] += random.normal(17, 2.5, count)
        logits[spikes, rivals] += random.normal(13, 2.5, count)
        outputs.append(logits - np.logaddexp.reduce(logits, -1, keepdims=True))
        references.append(labels.tolist())
    return outputs, references


def timed_search(prepare: Callable[[list[np.ndarray]], Callable[[], Sequence[Sequence[int]]]]) -> dict[str, float]:
    outputs, references = ctc_outputs()
    search = prepare(outputs)
    started, found = time.perf_counter(), search()
    first = time.perf_counter() - started
    words = [[list(map(str, labels)) for labels in side] for side in (references, found)]
    # A search that takes over 20 s is timed only once, because warming up is a small share of that.
    taken = first if first > 20 else seconds(search, 9)
    return {"clips_per_second": len(outputs) / taken, "wer": word_error_rate(*words)["wer"]}
