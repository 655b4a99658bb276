"""Fills planned batches with records, ahead of the step that needs them."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from consign_jax.batching.plan import BatchShape, Piece, Rows
from consign_jax.recordings.flow import decode_flow
from consign_jax.recordings.jpeg import decode_planes
from consign_jax.recordings.records import Record
from consign_jax.types import Batch, Planes, Share
from consign_jax.workers import worker_count

# Batches that are being filled or are waiting take at most this much memory, unless two batches alone need more.
PREFETCH_BYTES = 512 * 2**20
_MOST_PREFETCHED = 8


class Records(Protocol):
    def __getitem__(self, index: int, /) -> Record: ...


@dataclass(frozen=True)
class Collator:
    """Makes batches of one shape."""

    records: Records
    shape: BatchShape
    inputs: Collection[str]  # the `Batch.arrays` to fill from the records
    # the Batch fields to fill from tables, which have a row for each clip
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)
    share: Share | None = None  # With several hosts, this is the only part of a batch whose inputs are filled.

    def __call__(self, rows: Rows, for_each: Callable[..., Iterable[None]] = map) -> Batch:
        """Returns the batch that `rows` plans. `for_each` works like `map`, and may fill the clips in parallel."""
        slots = (self.shape.rows, self.shape.max_clips)
        fields: dict[str, Any] = {name: np.zeros(slots, np.int32) for name in ("starts", "lengths", "offsets")}
        fields["speeds"] = np.ones(slots, np.float32)
        fields |= {name: np.zeros((*slots, *table.shape[1:]), table.dtype) for name, table in self.targets.items()}
        placed = list(placements(rows, self.shape))
        for row, slot, frames, piece in placed:
            facts = {"starts": frames.start, "lengths": frames.stop - frames.start, "offsets": piece.first}
            targets = {name: table[piece.clip] for name, table in self.targets.items()}
            for name, value in (facts | targets | {"speeds": piece.extent / piece.frames}).items():
                fields[name][row, slot] = value
        first_clip = placed[0][3].clip
        first = self.records[first_clip]
        arrays: dict[str, Any] = {name: _blank(first, name, self.shape) for name in self.inputs}
        share = self.share or Share(range(self.shape.rows), range(self.shape.row_frames))

        def fill(row: int, frames: slice, piece: Piece) -> None:
            record = first if piece.clip == first_clip else self.records[piece.clip]
            source = piece.source_frames(self.shape)
            own = range(max(frames.start, share.frames.start), min(frames.stop, share.frames.stop))
            for name in self.inputs:
                if name in ("frames", "flow"):
                    _decode_into(arrays[name], row, {at: source[at - frames.start] for at in own}, record)
                else:
                    arrays[name][row, frames] = getattr(record, name)[source]

        own_pieces = [(row, frames, piece) for row, _, frames, piece in placed if row in share.rows]
        list(for_each(lambda arguments: fill(*arguments), own_pieces))
        return Batch(**fields, arrays=arrays)


def target_tables(kind: str, sequences: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """Returns the sequences and their lengths as a Collator's targets. `kind` is "label" or "token"."""
    lengths = np.array(list(map(len, sequences)), np.int32)
    table = np.zeros((len(sequences), max(1, lengths.max())), np.int32)
    for row, sequence in zip(table, sequences, strict=True):
        row[: len(sequence)] = sequence
    return {f"{kind}s": table, f"{kind}_lengths": lengths}


def placements(rows: Rows, shape: BatchShape) -> Iterator[tuple[int, int, slice, Piece]]:
    """Yields each piece's row, its slot, its frames in that row, and the piece itself."""
    for row, pieces in enumerate(rows):
        start = 0
        for slot, piece in enumerate(pieces):
            stop = start + shape.padded(piece.frames)
            yield row, slot, slice(start, stop), piece
            start = stop + shape.gap


def load_batches(
    plan: Sequence[Rows], collator: Collator, workers: int | None = None, send: Callable[[Batch], Batch] = lambda x: x
) -> Generator[Batch, None, None]:
    """Yields the plan's batches in order.

    `send` is applied to each batch in the background, while the batch before it is in use.
    """
    if not plan:
        return
    threads = worker_count(workers)
    # The workers share out clips and not batches, so that many of them can be busy with few batches.
    with ThreadPoolExecutor(threads) as pool:
        if len(plan) == 1:
            yield send(collator(plan[0], pool.map))
            return
        # Importing Grain takes a tenth of the time of transcribing one clip, which has nothing to prefetch.
        import grain

        fitting = PREFETCH_BYTES // _batch_bytes(collator, collator.records[plan[0][0][0].clip])
        ahead = min(_MOST_PREFETCHED, threads + 1, max(2, fitting))
        filled = grain.MapDataset.range(len(plan)).map(lambda step: collator(plan[step], pool.map))
        sent = filled.to_iter_dataset(grain.ReadOptions(num_threads=ahead, prefetch_buffer_size=ahead)).map(send)
        with closing(iter(grain.experimental.ThreadPrefetchIterDataset(sent, prefetch_buffer_size=1))) as batches:
            yield from batches


def _batch_bytes(collator: Collator, example: Record) -> int:
    one_frame = [_blank(example, kind, BatchShape(1, 1, 1)) for kind in collator.inputs]
    frame_bytes = sum(x.nbytes for blank in one_frame for x in (blank if isinstance(blank, Planes) else [blank]))
    return collator.shape.rows * collator.shape.row_frames * frame_bytes


def _blank(example: Record, kind: str, shape: BatchShape) -> np.ndarray | Planes:
    def rows_of(frame: np.ndarray) -> np.ndarray:
        return np.zeros((shape.rows, shape.row_frames, *frame.shape), frame.dtype)

    if kind not in ("frames", "flow"):
        return rows_of(getattr(example, kind)[0])
    assert example.frames is not None
    if kind == "flow":
        return rows_of(decode_flow(example.frames[0]))
    [(luma, *chroma)] = decode_planes(example.frames[:1])
    return Planes(rows_of(luma), rows_of(np.stack(chroma)))


def _decode_into(target: np.ndarray | Planes, row: int, sources: Mapping[int, int], record: Record) -> None:
    """Decodes a record's frames into one row of `target`.

    `sources` maps each position in the row to a frame of the record. A frame that is repeated, as when the clip is
    stretched in time, is decoded only once.
    """
    assert record.frames is not None
    positions: dict[int, list[int]] = {}
    for position, source in sources.items():
        positions.setdefault(source, []).append(position)
    stored = [record.frames[source] for source in positions]
    decoded: Iterable[Sequence[np.ndarray]]
    if isinstance(target, Planes):
        arrays, decoded = [target.luma[row], target.chroma[row, :, 0], target.chroma[row, :, 1]], decode_planes(stored)
    else:
        arrays, decoded = [target[row]], ([decode_flow(data)] for data in stored)
    for run, parts in zip(positions.values(), decoded, strict=True):
        for array, part in zip(arrays, parts, strict=True):
            array[run[0] : run[-1] + 1] = part
