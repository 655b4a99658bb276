"""Cuts a recording for the network: first into bouts of signing, and then each bout into windows and sentences.

`transcribe` and `evaluate` both use this module, so that `evaluate` measures what `transcribe` does.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.loader import Records
from consign_jax.files.video import Span
from consign_jax.inference.continuous import ContinuousReader, Passage
from consign_jax.inference.network import Network
from consign_jax.inference.sentences import AtPauses, AtSegments, SentenceCutter
from consign_jax.recordings.frames import Frame, frames_of, record_of
from consign_jax.recordings.motion import Activity
from consign_jax.storage.model_folder import ModelCard
from consign_jax.types import FEATURES


class RecordingReader:
    """Reads one recording with the given gloss `heads`. If `translates` is set, it also encodes each sentence."""

    def __init__(self, network: Network, heads: Sequence[str], translates: bool) -> None:
        self._network, self._card, self._heads, self._translates = network, network.card, heads, translates
        self._sentences: deque[Passage] = deque()
        self._has_signing, self._resting, self._handless = False, 0, 0

    def passages(self, frames: Iterable[Frame], segments: Sequence[Span] | None = None) -> Iterator[Passage]:
        card, fps = self._card, self._card.preprocessing.fps
        if segments is not None:
            frames = self._translating(frames, AtSegments(segments, fps))
        for is_signing, run in card.stillness.bouts(frames, fps):
            self._has_signing |= is_signing
            for passage in self._bout(run, self._translates and segments is None) if is_signing else self._rest(run):
                yield from [passage] if passage else []
                while self._sentences:
                    yield self._sentences.popleft()
        yield from self._sentences

    def notes(self) -> tuple[str, ...]:
        """Returns notes for the user about the rests that were skipped."""
        cause = "no hands are found" if self._handless > self._resting / 2 else "nothing moves"
        if not self._has_signing:
            return (f"{cause}, so no signing was read",)
        seconds = self._resting / self._card.preprocessing.fps
        return (f"{seconds:.1f} s in which {cause} were passed over",) if self._resting else ()

    def _bout(self, frames: Iterator[Frame], translates: bool) -> Iterator[Passage | None]:
        """Yields the passages of one bout of signing. With no gloss heads, a long bout yields None for each frame."""
        card = self._card
        first = list(itertools.islice(frames, card.longest_sentence + 1))
        if len(first) <= card.longest_sentence:
            yield self._whole(first, [*self._heads, *[FEATURES] * translates])
            return
        frames = itertools.chain(first, frames)
        if translates:
            frames = self._translating(
                frames, AtPauses(card.preprocessing.fps, card.longest_sentence, card.least_motion)
            )
        yield from (
            ContinuousReader(self._network, frames).pieces(self._heads) if self._heads else (None for _ in frames)
        )

    def _rest(self, frames: Iterable[Frame]) -> Iterator[None]:
        for frame in frames:
            self._resting, self._handless = self._resting + 1, self._handless + (frame.motion < 0)
            yield None

    def _translating(self, frames: Iterable[Frame], splitter: SentenceCutter) -> Iterator[Frame]:
        """Passes the frames on, and encodes each sentence as it ends."""
        for frame in frames:
            self._sentences += map(self._sentence, splitter.push(frame))
            yield frame
        self._sentences += map(self._sentence, splitter.finish())

    def _sentence(self, frames: list[Frame]) -> Passage:
        if any(frame.motion >= self._card.least_motion for frame in frames):
            return self._whole(frames, [FEATURES])
        return Passage(frames[0].time, len(frames), {FEATURES: np.empty((0, 0))})

    def _whole(self, frames: list[Frame], heads: Sequence[str]) -> Passage:
        record = record_of(frames, self._card.preprocessing)
        outputs = self._network.outputs([record], [record.length], heads) if heads else {}
        return Passage(frames[0].time, record.length, {head: clip for head, [clip] in outputs.items()})


def is_read_whole(card: ModelCard, length: int, activity: Activity) -> bool:
    return length <= card.longest_sentence and card.stillness.leaves_whole(activity, card.preprocessing.fps)


def read_whole(network: Network, records: Records, lengths: Sequence[int], heads: Sequence[str]) -> list[Passage]:
    """Reads short clips that have no rests, in batches that they share."""
    outputs = network.outputs(records, lengths, heads)
    return [Passage(0, length, {head: x[clip] for head, x in outputs.items()}) for clip, length in enumerate(lengths)]


def read_clips(network: Network, clips: PreparedClips, heads: Sequence[str], translates: bool) -> list[list[Passage]]:
    """Returns the passages of each clip."""
    card, fps = network.card, network.card.preprocessing.fps
    whole = [index for index, entry in enumerate(clips.entries) if is_read_whole(card, entry.length, entry.activity)]
    short = clips.select(whole)
    found = dict(zip(whole, read_whole(network, short, short.lengths, [*heads, *[FEATURES] * translates]), strict=True))
    return [
        [found[index]]
        if index in found
        else list(RecordingReader(network, heads, translates).passages(frames_of(clips[index], fps)))
        for index in range(len(clips))
    ]
