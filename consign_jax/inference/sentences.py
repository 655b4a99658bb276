"""Cuts a long recording into the sentences that a translator reads."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from consign_jax.errors import UserError
from consign_jax.files.video import Span
from consign_jax.recordings.frames import Frame
from consign_jax.recordings.motion import MOVING
from consign_jax.recordings.timing import MAX_CLIP_FRAMES

# These are in seconds. A stillness of _PAUSE ends a sentence, and _MARGIN of stillness is kept on each side of it.
# A sentence must have at least _SHORTEST of motion.
_PAUSE, _MARGIN, _SHORTEST = 0.8, 0.2, 0.2


class SentenceCutter(Protocol):
    def push(self, frame: Frame) -> Iterable[list[Frame]]:
        """Takes the next frame, and returns the sentences that it completes."""

    def finish(self) -> Iterable[list[Frame]]: ...


class AtPauses:
    """Cuts sentences at pauses. Signing that lasts `longest` frames without one is cut where it has little motion."""

    def __init__(self, fps: float, longest: int, least_motion: float = MOVING) -> None:
        self._least_motion = least_motion
        self._pause, self._margin, self._shortest = (max(1, round(fps * x)) for x in (_PAUSE, _MARGIN, _SHORTEST))
        self._longest = max(longest, 2)
        self._frames: list[Frame] = []
        self._still = 0

    def push(self, frame: Frame) -> Iterator[list[Frame]]:
        self._frames.append(frame)
        self._still = self._still + 1 if frame.motion < self._least_motion else 0
        if self._still >= len(self._frames):
            del self._frames[: -self._margin]
        elif self._still >= self._pause:
            yield from self.finish()
            del self._frames[: -self._margin]
        elif len(self._frames) - self._still >= self._longest:
            half = len(self._frames) // 2
            sums = np.cumsum([frame.motion for frame in self._frames])
            lately = sums[half:] - sums[np.maximum(np.arange(half, len(sums)) - self._margin, 0)]
            yield from self._take(half + int(lately.argmin()))

    def finish(self) -> Iterator[list[Frame]]:
        return self._take(len(self._frames) - max(0, self._still - self._margin))

    def _take(self, count: int) -> Iterator[list[Frame]]:
        taken, self._frames = self._frames[:count], self._frames[count:]
        if sum(frame.motion >= self._least_motion for frame in taken) >= self._shortest:
            yield taken


class AtSegments:
    def __init__(self, segments: Sequence[Span], fps: float) -> None:
        if long := [span for span in segments if (span.end - span.start) * fps > MAX_CLIP_FRAMES]:
            raise UserError(f"the segment at {long[0].start:g} s is longer than {MAX_CLIP_FRAMES:,} frames")
        self._waiting = deque(sorted(segments))
        self._open: list[tuple[Span, list[Frame]]] = []

    def push(self, frame: Frame) -> list[list[Frame]]:
        done = [frames for span, frames in self._open if span.is_over(frame.time)]
        self._open = [(span, frames) for span, frames in self._open if not span.is_over(frame.time)]
        # A segment that falls between two frames gets the later one.
        while self._waiting and self._waiting[0].has_begun(frame.time):
            self._open.append((self._waiting.popleft(), []))
        for _, frames in self._open:
            frames.append(frame)
        return done

    def finish(self) -> list[list[Frame]]:
        if self._waiting:
            raise UserError(f"the recording ends before the segment at {self._waiting[0].start:g} s")
        return [frames for _, frames in self._open]
