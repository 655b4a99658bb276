"""Plans which frames of which clips go where in each batch. A plan depends only on the arguments that it is given."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consign_jax.config import AugmentConfig
from consign_jax.types import GAP, STRIDE, steps_for

_OPEN_ROWS = 8


class BatchShape(NamedTuple):
    rows: int
    row_frames: int
    max_clips: int
    stride: int = STRIDE  # frames for each step of the model's output

    @property
    def gap(self) -> int:
        """The number of masked frames between two clips in a row.

        A model with a step for every frame needs none, because it has no kernel that reaches into a neighbouring clip.
        """
        return GAP if self.stride > 1 else 0

    def padded(self, frames: int) -> int:
        return self.stride * steps_for(frames, self.stride)


class Piece(NamedTuple):
    """The frames from `first` to `first + extent` of a clip, resampled to a length of `frames`."""

    clip: int
    first: int
    extent: int
    frames: int
    seed: int | None = None  # With a seed, frames are dropped or doubled at random places, and otherwise evenly.

    def source_frames(self, shape: BatchShape) -> np.ndarray:
        """Returns the clip's frame for each position of the padded piece. The padding repeats the last frame."""
        position = np.minimum(np.arange(shape.padded(self.frames)), self.frames - 1)
        if self.seed is None:
            return self.first + (2 * position + 1) * self.extent // (2 * self.frames)
        # Every frame is shown equally often, and those that are left over are chosen at random.
        shuffled = np.random.default_rng(self.seed).permutation(self.extent)
        return self.first + np.sort(np.resize(shuffled, self.frames))[position]


Rows = Sequence[Sequence[Piece]]


def pack(pieces: Iterable[Piece], shape: BatchShape) -> Iterator[Rows]:
    """Packs the pieces into rows, and yields the rows of each batch.

    Each piece goes into the row that it fits most tightly, out of a few open ones. This fills the rows well and keeps
    the order nearly as given.
    """
    rows = _fill_rows(pieces, shape)
    while batch := list(itertools.islice(rows, shape.rows)):
        yield batch


def _fill_rows(pieces: Iterable[Piece], shape: BatchShape) -> Iterator[list[Piece]]:
    rows: list[list[Piece]] = []
    free: list[int] = []
    for piece in pieces:
        padded = shape.padded(piece.frames)
        fitting = [i for i, row in enumerate(rows) if free[i] >= padded and len(row) < shape.max_clips]
        if fitting:
            best = min(fitting, key=free.__getitem__)
            rows[best].append(piece)
            free[best] -= padded + shape.gap
            continue
        if len(rows) == _OPEN_ROWS:
            fullest = min(range(len(rows)), key=lambda i: (len(rows[i]) < shape.max_clips, free[i]))
            free.pop(fullest)
            yield rows.pop(fullest)
        rows.append([piece])
        free.append(shape.row_frames - padded - shape.gap)
    yield from rows


@dataclass(frozen=True)
class TrainingPlan:
    batches: Sequence[Rows]
    epoch_ends: Sequence[int]  # the step count after each epoch
    # For each clip that has too few steps for its labels, this is the number of epochs that leave it out.
    too_short: dict[int, int]


def plan_training(
    lengths: Sequence[int],
    steps_needed: Sequence[int],
    shape: BatchShape,
    augment: AugmentConfig,
    by_epoch: Sequence[range],
    seed: int,
) -> TrainingPlan:
    """Shuffles and stretches the clips that `by_epoch` lists for each epoch. A clip longer than a row is sped up."""
    batches: list[Rows] = []
    epoch_ends = []
    left_out = np.zeros(len(lengths), int)
    for epoch, clips in enumerate(by_epoch):
        random, own = np.random.default_rng([seed, epoch]), slice(clips.start, clips.stop)
        natural = np.asarray(lengths[own])
        stretched = (
            np.rint(natural * random.uniform(*augment.stretch, len(clips))).astype(int).clip(1, shape.row_frames)
        )
        fits = steps_for(np.minimum(natural, stretched), shape.stride) >= np.asarray(steps_needed[own])
        left_out[own] += ~fits
        order = random.permutation(np.flatnonzero(fits)).tolist()
        seeds = random.integers(2**31, size=len(clips)).tolist() if augment.uneven_stretch else [None] * len(clips)
        batches += pack((Piece(clips[i], 0, int(natural[i]), int(stretched[i]), seeds[i]) for i in order), shape)
        epoch_ends.append(len(batches))
    return TrainingPlan(batches, epoch_ends, {int(clip): int(left_out[clip]) for clip in np.flatnonzero(left_out)})


def windows(clip: int, length: int, row_frames: int) -> list[Piece]:
    """Returns windows that cover a clip at its own speed. Neighbours overlap by at least a quarter of a row."""
    if length <= row_frames:
        return [Piece(clip, 0, length, length)]
    last = STRIDE * steps_for(length - row_frames)
    firsts = [*range(0, last, STRIDE * (3 * row_frames // (4 * STRIDE))), last]
    return [Piece(clip, first, count, count) for first in firsts for count in [min(row_frames, length - first)]]


def plan_evaluation(lengths: Sequence[int], shape: BatchShape) -> list[Rows]:
    pieces = (piece for clip, length in enumerate(lengths) for piece in windows(clip, length, shape.row_frames))
    return list(pack(pieces, shape))
