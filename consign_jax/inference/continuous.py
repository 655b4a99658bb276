"""Reads glosses from a recording of any length, by running the network on overlapping windows."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from consign_jax.inference.network import Network
from consign_jax.inference.stitching import Outputs, Stitcher, passing_lead
from consign_jax.inference.transcript import Spike, TimedGloss, time_glosses
from consign_jax.recordings.frames import Frame, record_of
from consign_jax.storage.model_folder import ModelCard
from consign_jax.types import BLANK

# The search runs on pieces of up to this many steps, cut at pauses.
_PIECE_STEPS = 512


class Passage(NamedTuple):
    """The network's outputs for a stretch of a recording. They include `FEATURES` only if it is a sentence."""

    start: float  # seconds
    frames: int
    outputs: Outputs


class Pace(NamedTuple):
    """The sizes of the windows in which a recording is read. All of them are counted in steps.

    A window is read after each hop. Its last `lookahead` steps are held back until the next window has been read.
    """

    window: int
    first: int  # the length of the first window
    hop: int
    lookahead: int

    @classmethod
    def offline(cls, card: ModelCard) -> "Pace":
        """Returns the pace for a file. Windows overlap by about four signs or 16 steps, whichever is more.

        The overlap is at most a third of a window.
        """
        window = card.row_frames // card.architecture.stride
        four_signs = math.ceil(8 * card.sign_reach * card.preprocessing.fps / card.architecture.stride)
        overlap = max(1, min(window // 3, max(16, four_signs)))
        return cls(window, window, window - overlap, overlap)

    @classmethod
    def live(cls, card: ModelCard) -> "Pace":
        """Returns the pace for live video, which has a hop of about a second.

        The lookahead is about one sign or a second, whichever is longer, and about twice as much context comes before
        the hop. Neither the hop nor the lookahead exceeds a quarter of a row.
        """
        per_second = card.preprocessing.fps / card.architecture.stride
        row = card.row_frames // card.architecture.stride
        hop = min(max(1, round(per_second)), row // 4)
        lookahead = min(math.ceil(max(1, 2 * card.sign_reach) * per_second), row // 4)
        return cls(min(row, max(16, hop + 3 * lookahead)), hop + lookahead, hop, lookahead)


def live_delay(card: ModelCard) -> float:
    """Returns the longest delay, in seconds of video, from the end of a gloss's spike until the gloss is yielded."""
    pace, stride = Pace.live(card), card.architecture.stride
    # The extra frames have three causes: a step is centred on its first frame, a window is read only once the next
    # frame has arrived, and resampling looks one more frame ahead.
    frames = (pace.hop + pace.lookahead + 1) * stride + (stride - 1) / 2 + 2
    return frames / card.preprocessing.fps + card.sign_reach


class ContinuousReader:
    """Reads one recording. Apart from the glosses it finds, its memory does not grow with the recording's length."""

    def __init__(self, network: Network, frames: Iterable[Frame]) -> None:
        self._network, self._card, self._frames = network, network.card, frames
        assert self._card.decoding is not None
        self._decoding = self._card.decoding
        self._start, self._count = 0.0, 0

    def pieces(self, heads: Sequence[str]) -> Iterator[Passage]:
        """Yields the outputs of `heads` in passages, which are cut at pauses so that each can be searched alone."""
        stride, done = self._card.architecture.stride, 0
        for piece in _pieces(self._blocks(Pace.offline(self._card), heads), self._card.search_heads):
            frames = min(stride * len(piece[heads[0]]), self._count - done)
            yield Passage(self._start + done / self._card.preprocessing.fps, frames, piece)
            done += frames

    def columns(self, classes: Sequence[int]) -> tuple[np.ndarray, float, int]:
        """Returns the log-probabilities of `classes` at every step, the first frame's time, and the frame count."""
        blocks = [block[:, classes] for block in self._timing_blocks(Pace.offline(self._card))]
        return np.concatenate(blocks), self._start, self._count

    def stream(self) -> Iterator[TimedGloss]:
        """Yields glosses as the frames arrive. Decoding is greedy, so that later frames cannot change a gloss."""
        reach = self._card.sign_reach * self._card.preprocessing.fps / self._card.architecture.stride
        before: list[Spike] = []
        pending: list[Spike] = []
        steps = 0
        for block in self._timing_blocks(Pace.live(self._card)):
            for label, confidence in zip(block.argmax(-1).tolist(), np.exp(block.max(-1)).tolist(), strict=True):
                if pending and (pending[-1].label, pending[-1].stop) == (label, steps):
                    pending[-1] = Spike(label, pending[-1].first, steps + 1, max(confidence, pending[-1].confidence))
                elif label != BLANK:
                    pending.append(Spike(label, steps, steps + 1, confidence))
                steps += 1
            while len(pending) > 1 or (pending and steps - pending[0].stop > reach):
                # If no later gloss has come yet, assume one at the earliest step where it could start.
                following = pending[1] if len(pending) > 1 else pending[0]._replace(first=steps)
                yield self._timed([*before, pending[0], following])[-2]
                before = [pending.pop(0)]
        yield from self._timed([*before, *pending])[len(before) :]

    def _timed(self, spikes: Sequence[Spike]) -> tuple[TimedGloss, ...]:
        return time_glosses(spikes, self._card, self._start, self._count)

    def _timing_blocks(self, pace: Pace) -> Iterator[np.ndarray]:
        for block in self._blocks(pace, self._card.timing_heads):
            yield self._network.gloss_decoder({head: [x] for head, x in block.items()}).log_probs(self._decoding.rule)[
                0
            ]

    def _blocks(self, pace: Pace, heads: Sequence[str]) -> Iterator[Outputs]:
        """Yields the outputs in order, a block at a time, once no later window can change them."""
        stride, stitcher = self._card.architecture.stride, Stitcher(self._card.search_heads)
        recent: deque[Frame] = deque(maxlen=pace.window * stride)

        def read() -> None:
            first = max(0, math.ceil(self._count / stride) - pace.window)
            frames = list(itertools.islice(recent, len(recent) - (self._count - first * stride), None))
            record = record_of(frames, self._card.preprocessing)
            outputs = self._network.outputs(
                [record], [record.length], heads, self._network.row_of(pace.window * stride)
            )
            stitcher.add(first, {head: clip for head, [clip] in outputs.items()})

        due = pace.first * stride
        for frame in self._frames:
            if self._count == due:
                read()
                yield stitcher.release(stitcher.end - pace.lookahead)
                due += pace.hop * stride
            self._start = self._start if self._count else frame.time
            self._count += 1
            recent.append(frame)
        if self._count:
            read()
            yield stitcher.release()


def _pieces(blocks: Iterable[Outputs], deciding: Sequence[str]) -> Iterator[Outputs]:
    held: Outputs = {}
    for block in blocks:
        held = {head: np.concatenate([held.get(head, x[:0]), x]) for head, x in block.items()}
        while len(next(iter(held.values()))) > _PIECE_STEPS:
            cut = _pause([held[head][:_PIECE_STEPS] for head in deciding])
            yield {head: x[:cut] for head, x in held.items()}
            held = {head: x[cut:] for head, x in held.items()}
    if held:
        yield held


def _pause(heads: Sequence[np.ndarray]) -> int:
    """Returns the best step in the second half of the outputs at which to cut them.

    At a good cut, every head is sure of a blank, and all heads have emitted the same number of glosses.
    """
    signing = np.max([1 - np.exp(x[:, BLANK]) for x in heads], axis=0)
    half = len(signing) // 2
    costs = np.convolve(signing, [1, 8, 1], "same") + 10 * sum(passing_lead(heads[0], x, half)[1:] for x in heads)
    return half + int(costs[half:].argmin()) + 1
