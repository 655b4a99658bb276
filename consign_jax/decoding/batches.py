"""Batches the per-step arrays of many clips. They are padded to one of a few shapes, so few programs are compiled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from consign_jax.errors import memory_explained

Result = TypeVar("Result")


@memory_explained()
def map_batches(
    work: Callable[[list[int], np.ndarray, np.ndarray], Iterable[Result]],
    sequences: Sequence[np.ndarray],
    batch_steps: int,
    threads: int,
) -> list[Result]:
    """Runs `work` on groups of sequences of similar length, and returns a result for each sequence, in order.

    `work` gets a group's indices, its padded values `[B, S, ...]` and its lengths, which are 0 for unused rows. It
    returns its results in the order of the rows.
    """

    def run(group: tuple[list[int], int, int]) -> dict[int, Result]:
        clips, size, steps = group
        padded = np.zeros((size, steps, sequences[0].shape[1]), np.float32)
        lengths = np.zeros(size, np.int32)
        for row, clip in enumerate(clips):
            lengths[row] = len(sequences[clip])
            padded[row, : lengths[row]] = sequences[clip]
        return dict(zip(clips, work(clips, padded, lengths), strict=False))

    results: dict[int, Result] = {}
    with ThreadPoolExecutor(threads) as pool:
        for by_clip in pool.map(run, _groups(sequences, batch_steps)):
            results |= by_clip
    return [results[clip] for clip in range(len(sequences))]


def bucket(size: int, smallest: int) -> int:
    return max(smallest, 1 << (size - 1).bit_length())


def _groups(sequences: Sequence[np.ndarray], batch_steps: int) -> Iterator[tuple[list[int], int, int]]:
    """Yields each batch's clips, its number of rows and its number of steps."""
    order = sorted(range(len(sequences)), key=lambda clip: len(sequences[clip]))
    while order:
        steps = bucket(len(sequences[order[-1]]), 64)
        size = max(1, min(batch_steps // steps, bucket(len(sequences), 1)))
        yield order[-size:], size, steps
        del order[-size:]
