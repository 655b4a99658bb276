"""Fills planned batches with records, ahead of the step that needs them."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

import grain
import numpy as np

from consign_jax.pipeline.plan import BatchShape, Piece, Rows
from consign_jax.pipeline.records import Record, decode_frame
from consign_jax.pipeline.workers import worker_count
from consign_jax.types import GAP, Batch


class Records(Protocol):
    def __getitem__(self, index: int, /) -> Record: ...


@dataclass(frozen=True)
class Collator:
    """Makes batches of one shape."""

    records: Records
    shape: BatchShape
    inputs: Collection[str]  # the Batch fields to fill
    labels: Sequence[Sequence[int]] | None = None
    max_labels: int = 0

    def __call__(self, rows: Rows) -> Batch:
        slots = (self.shape.rows, self.shape.max_clips)
        fields = {"starts": np.zeros(slots, np.int32), "lengths": np.zeros(slots, np.int32)}
        if self.labels is not None:
            fields["labels"] = np.zeros((*slots, self.max_labels), np.int32)
            fields["label_lengths"] = np.zeros(slots, np.int32)
        for row, slot, start, piece in placements(rows):
            fields["starts"][row, slot], fields["lengths"][row, slot] = start, piece.padded
            record, source = self.records[piece.clip], piece.source_frames()
            for name in self.inputs:
                values = _frames(record, source) if name == "frames" else getattr(record, name)[source]
                if name not in fields:
                    fields[name] = np.zeros((*self.shape[:2], *values[0].shape), values[0].dtype)
                np.stack(values, out=fields[name][row, start : start + piece.padded])
            if self.labels is not None:
                labels = self.labels[piece.clip]
                fields["labels"][row, slot, : len(labels)] = labels
                fields["label_lengths"][row, slot] = len(labels)
        return Batch(**fields)


def placements(rows: Rows) -> Iterator[tuple[int, int, int, Piece]]:
    """Each piece with its row, its slot and its first frame."""
    for row, pieces in enumerate(rows):
        start = 0
        for slot, piece in enumerate(pieces):
            yield row, slot, start, piece
            start += piece.padded + GAP


def load_batches(plan: Sequence[Rows], collator: Collator, workers: int | None = None) -> Generator[Batch, None, None]:
    """Yields the plan's batches in order."""
    threads = worker_count(workers)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    if plan:
        dataset = grain.MapDataset.range(len(plan)).map(lambda step: collator(plan[step]))
        with closing(iter(dataset.to_iter_dataset(options))) as batches:
            yield from batches


def _frames(record: Record, source: np.ndarray) -> list[np.ndarray]:
    assert record.frames is not None
    decoded = {index: decode_frame(record.frames[index]) for index in set(source.tolist())}
    return [decoded[index] for index in source.tolist()]
