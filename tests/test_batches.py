import queue
from collections import Counter
from contextlib import closing

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from consign_jax.batching import loader
from consign_jax.batching.loader import Collator, load_batches, placements, target_tables
from consign_jax.batching.plan import BatchShape, Piece, plan_training, windows
from consign_jax.config import AugmentConfig
from consign_jax.inference.stitching import join_windows
from consign_jax.recordings.records import Record
from consign_jax.types import FEATURES, steps_for, steps_needed

ROWS = BatchShape(2, 512, 8)
shapes = st.builds(
    BatchShape, st.integers(1, 4), st.integers(8, 40).map(lambda n: 4 * n), st.integers(1, 5), st.just(4)
)


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(1, 12)), min_size=1, max_size=40), shapes, st.integers(0, 9))
def test_each_epoch_holds_every_clip_that_fits_once_within_the_limits(clips, shape, seed):
    lengths, needed = zip(*clips, strict=True)
    plan = plan_training(lengths, needed, shape, AugmentConfig(), [range(len(clips))] * 2, seed)
    assert plan == plan_training(lengths, needed, shape, AugmentConfig(), [range(len(clips))] * 2, seed)
    absences = Counter()
    for first, end in zip([0, *plan.epoch_ends], plan.epoch_ends, strict=False):
        seen = []
        for rows in plan.batches[first:end]:
            assert len(rows) <= shape.rows
            for _, slot, frames, piece in placements(rows, shape):
                assert slot < shape.max_clips and frames.start % 4 == 0 and frames.stop <= shape.row_frames
                assert min(steps_for(piece.frames), steps_for(lengths[piece.clip])) >= needed[piece.clip]
                assert (piece.first, piece.extent) == (0, lengths[piece.clip]), "a long clip is sped up, not cut"
                seen.append(piece.clip)
        assert len(set(seen)) == len(seen)
        absences.update(set(range(len(clips))) - set(seen))
    assert plan.too_short == absences


def test_rows_fill_well_with_clip_lengths_like_phoenix():
    lengths = np.random.default_rng(0).gamma(5.5, 21, 3000).astype(int).clip(16, 475).tolist()
    plan = plan_training(lengths, [1] * 3000, ROWS, AugmentConfig(), [range(3000)] * 2, 0)
    frames = sum(piece.frames for rows in plan.batches for *_, piece in placements(rows, ROWS))
    assert frames / (len(plan.batches) * 1024) > 0.92
    assert plan.batches[0] != plan.batches[plan.epoch_ends[0]]


def test_a_repeat_needs_a_blank():
    assert steps_needed((1, 1, 2, 1, 1, 1)) == 9


def test_stretching_spans_the_clip_and_repeats_its_last_frame():
    assert Piece(0, 0, 5, 5).source_frames(ROWS).tolist() == [0, 1, 2, 3, 4, 4, 4, 4]
    assert Piece(0, 0, 3, 6).source_frames(ROWS).tolist() == [0, 0, 1, 1, 2, 2, 2, 2]
    assert Piece(0, 10, 12, 4).source_frames(ROWS).tolist() == [11, 14, 17, 20]


@given(st.integers(1, 60), st.integers(1, 90), st.integers(0, 99))
def test_uneven_stretching_only_drops_or_only_doubles_and_keeps_the_order(extent, frames, seed):
    shown = Piece(0, 7, extent, frames, seed).source_frames(ROWS)[:frames] - 7
    counts = np.bincount(shown, minlength=extent)
    assert len(counts) == extent and np.ptp(counts) <= 1 and (np.diff(shown) >= 0).all()


def test_each_epoch_drops_other_frames():
    plan = plan_training([40], [1], ROWS, AugmentConfig(stretch=(0.5, 0.5), uneven_stretch=True), [range(1)] * 2, 0)
    first, second = (piece.source_frames(ROWS).tolist() for [[piece]] in plan.batches)
    assert first != second


@given(st.integers(1, 900), shapes)
def test_windows_of_a_long_clip_join_into_each_step_once(length, shape):
    pieces = windows(0, length, shape.row_frames)
    assert all(
        shape.padded(piece.frames) <= shape.row_frames and piece.first + piece.extent <= length for piece in pieces
    )
    outputs = {piece.first // 4: {FEATURES: piece.source_frames(shape)[::4]} for piece in reversed(pieces)}
    assert join_windows(outputs)[FEATURES].tolist() == list(range(0, length, 4))


def test_batches_hold_the_planned_frames_and_labels_with_any_number_of_workers():
    records = [Record(n, joints=np.arange(n, dtype=np.float32).reshape(n, 1, 1) + 10 * n) for n in (5, 3)]
    collator = Collator(records, BatchShape(2, 16, 3), ["joints"], target_tables("label", [(7, 8), (9,)]))
    plan = [[[Piece(0, 0, 5, 5), Piece(1, 0, 3, 3)]], [[Piece(1, 0, 3, 3)]]] * 4
    batch = collator(plan[0])
    assert batch.arrays["joints"][0].ravel().tolist() == [50, 51, 52, 53, 54, 54, 54, 54, 0, 0, 0, 0, 30, 31, 32, 32]
    assert (batch.starts[0].tolist(), batch.lengths.tolist()) == ([0, 12, 0], [[8, 4, 0], [0, 0, 0]])
    assert (batch.labels[0, :2].tolist(), batch.label_lengths[0].tolist()) == ([[7, 8], [9, 0]], [2, 1, 0])
    for workers in (1, 3):
        assert [batch.arrays["joints"][0, 0].item() for batch in load_batches(plan, collator, workers)] == [50, 30] * 4


def test_batches_that_wait_stay_within_the_bytes_allowed_however_many_workers_there_are(monkeypatch):
    made, collate = [], Collator.__call__
    monkeypatch.setattr(Collator, "__call__", lambda *arguments: made.append(1) or collate(*arguments))
    collator = Collator([Record(4, features=np.ones((4, 100), np.float32))], BatchShape(1, 10, 1), ["features"])
    monkeypatch.setattr(loader, "PREFETCH_BYTES", 3 * 10 * 100 * 4)
    sent = queue.Queue()
    with closing(load_batches([[[Piece(0, 0, 4, 4)]]] * 60, collator, 32, lambda x: sent.put(x) or x)) as batches:
        for used, batch in enumerate(batches, start=1):
            if used == 1:
                assert sent.get(timeout=60) is batch and sent.get(timeout=60), "the next is sent while this is in use"
            # Besides those three, one is being sent and one has arrived.
            assert len(made) <= used + 3 + 2
    assert used == 60
