"""Measures how much a signer moves in each frame, and finds the bouts of signing between rests.

Each frame is compared with an earlier reference frame, which is replaced when something has moved, or when it is half a
second old. As a result, jitter never adds up to motion, slow movement does, and the measure hardly depends on the frame
rate.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

import cv2
import numpy as np

from consign_jax.recordings import layouts

# A motion of at least this value means that something has moved.
MOVING = 1.0
# A frame whose keypoints have no hands gets the motion `NO_HANDS`, or `HANDS_LOST` if its picture still moves.
NO_HANDS, HANDS_LOST = -1.0, -0.5
# Stillness of up to `USUAL_HOLD` seconds always counts as a held sign, and not as a rest. `REST_MARGIN` seconds of a
# rest are kept on each side of the signing.
USUAL_HOLD, REST_MARGIN = 3.0, 0.2

_REFERENCE_SECONDS = 0.5
# A tracker may lose the hands for seconds in the middle of signing, so such frames count less towards a rest.
_LOST_WEIGHT = 0.4
# A picture has moved if `_CHANGED_SHARE` of its thumbnail's pixels have changed. The number of levels by which a pixel
# must change grows with the picture's noise, within the range `_CHANGED_LEVELS`.
_THUMBNAIL, _CHANGED_SHARE, _CHANGED_LEVELS, _NOISE_FACTOR = (32, 32), 0.002, (8, 24), 5
# Keypoints have moved if a hand goes this far, in units of half the frame's height. A finger or a lone point must go
# twice as far.
_HAND_DISTANCE = 0.03
# Keypoints are smoothed, because a tracker may flicker between two answers even on a frozen picture.
_SMOOTHING_SECONDS = 0.1


class _Measured(Protocol):
    @property
    def motion(self) -> float: ...


Item = TypeVar("Item", bound=_Measured)


def changed_pixels(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Returns a mask of the pixels that differ between two small BGR images, ignoring noise and a change of light."""
    change = now.astype(np.int16) - before
    change -= _middle(change[..., 1])
    blue, green, red = np.abs(change).transpose(2, 0, 1)
    size = np.maximum(np.maximum(blue, green), red)
    return size > min(max(_NOISE_FACTOR * (_middle(size) + 0.5), _CHANGED_LEVELS[0]), _CHANGED_LEVELS[1])


class MotionMeter:
    def __init__(self, fps: float, layout: int | None) -> None:
        self._layout, self._oldest = layout, max(1, round(_REFERENCE_SECONDS * fps))
        self._smoothing = math.exp(-1 / (_SMOOTHING_SECONDS * fps))
        self._reference = self._smoothed = np.array(np.nan)
        self._age = self._absent = 0

    def __call__(self, images: Sequence[np.ndarray] | None, skeletons: np.ndarray | None) -> list[float]:
        """Returns the motion of each of the next frames.

        It is measured on the images if there are any, and otherwise on the skeletons. A frame whose skeleton has no
        hands always gets `NO_HANDS` or `HANDS_LOST`.
        """
        if skeletons is None:
            return list(map(self._of_picture, images or ()))
        places = self._places(skeletons)
        has_hands = np.isfinite(places).any(1)
        motion = list(map(self._of_picture, images) if images else map(self._of_places, places, has_hands))
        without_hands = np.where(np.greater_equal(motion, MOVING), HANDS_LOST, NO_HANDS)
        return np.where(has_hands, motion, without_hands).tolist()

    def _places(self, skeletons: np.ndarray) -> np.ndarray:
        """Returns the positions to watch as `[T, N]` complex numbers, scaled so that a distance of 1 is motion.

        Hands and fingers are represented by the means of their points, which have less jitter.
        """
        hands = layouts.hands_of(skeletons, self._layout)
        points = (skeletons if hands is None else hands) / _HAND_DISTANCE
        points = points[..., 0] + 1j * points[..., 1]
        if hands is None:
            return points / 2
        fingers = points[..., 1:].reshape(len(points), -1, 4).mean(-1)
        # A hand that is only partly found has no mean, so its points stand alone.
        alone = np.where(np.isnan(points).any(-1, keepdims=True), points, np.nan).reshape(len(points), -1)
        return np.concatenate([points.mean(-1), fingers / 2, alone / 2], 1)

    def _of_picture(self, image: np.ndarray) -> float:
        now = cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA)
        before = self._reference if self._reference.ndim else now
        motion = np.count_nonzero(changed_pixels(before, now)) / (_CHANGED_SHARE * math.prod(_THUMBNAIL))
        self._reference = now if self._renews(motion) else before
        return motion

    def _of_places(self, places: np.ndarray, has_hands: bool) -> float:
        """Returns the motion of one frame's positions.

        A point that is lost keeps its last position. Hands that come into view count as having moved.
        """
        self._smoothed = _first_known(places + self._smoothing * (self._smoothed - places), places)
        # Both must move, because a smoothed position goes on drifting after the signer has stopped.
        now = np.stack([self._smoothed, places])
        motion = float(np.fmax.reduce(np.abs(now - self._reference).min(0), initial=0))
        motion = max(motion, MOVING * (has_hands and self._absent > self._oldest / 2))
        self._absent = 0 if has_hands else self._absent + 1
        self._reference = _first_known(*((now, self._reference) if self._renews(motion) else (self._reference, now)))
        return motion

    def _renews(self, motion: float) -> bool:
        """Returns whether this frame becomes the reference that the next frames are compared with."""
        self._age = 0 if motion >= MOVING else (self._age + 1) % self._oldest
        return not self._age


def _first_known(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), others, values)


def _middle(values: np.ndarray) -> int:
    return int(np.partition(values.ravel(), values.size // 2)[values.size // 2])


class Activity(NamedTuple):
    """Summarises the motion of a clip."""

    peak: float = MOVING
    longest_stillness: int = 0  # This is a number of frames.

    @classmethod
    def of(cls, motion: np.ndarray) -> "Activity":
        moving = np.flatnonzero(np.pad(motion >= MOVING, 1, constant_values=True))
        return cls(float(motion.max()), int(np.diff(moving).max()) - 1)


class Stillness(NamedTuple):
    """Defines a rest for a model: it is motion below `least_motion` for longer than `longest_hold` seconds."""

    least_motion: float = MOVING
    longest_hold: float = USUAL_HOLD

    @classmethod
    def learnt(cls, clips: Sequence[Activity], fps: float) -> "Stillness":
        """Returns the thresholds that suit the clips of a corpus.

        A corpus may have long pauses in its clips, signs that do not move, or keypoints with no hands at all.
        """
        peaks = np.array([clip.peak for clip in clips])
        if (peaks < 0).mean() > 0.5:
            return cls(NO_HANDS)
        if ((peaks >= 0) & (peaks < MOVING)).sum() >= max(min(3, len(clips) / 2), len(clips) / 50):
            return cls(0.0)
        pauses = [clip.longest_stillness / fps for clip in clips if clip.peak >= MOVING]
        return cls(MOVING, max(USUAL_HOLD, 1.25 * float(np.quantile(pauses or [0], 0.99, method="lower"))))

    def leaves_whole(self, clip: Activity, fps: float) -> bool:
        return clip.peak >= self.least_motion and clip.longest_stillness <= self.longest_hold * fps

    def bouts(self, frames: Iterable[Item], fps: float, live: bool = False) -> Iterator[tuple[bool, Iterator[Item]]]:
        """Splits the frames into runs of signing and of rest, and yields `(is_signing, run)` for each.

        If `live` is set, no frame is held back once signing has begun.
        """
        marked = self._marked(frames, self.longest_hold * fps, max(1, round(REST_MARGIN * fps)), live)
        return ((signing, (x for _, x in run)) for signing, run in itertools.groupby(marked, lambda pair: pair[0]))

    def _marked(self, frames: Iterable[Item], hold: float, margin: int, live: bool) -> Iterator[tuple[bool, Item]]:
        waiting: deque[Item] = deque()
        still, has_begun, is_resting = 0.0, False, live
        for frame in frames:
            waiting.append(frame)
            still += _LOST_WEIGHT if frame.motion == HANDS_LOST else 1
            still = 0 if frame.motion >= self.least_motion else still
            has_begun, was_resting = has_begun or not still, is_resting
            is_resting = still > hold or (is_resting and still > 0)
            if not is_resting and (live or not still):
                signing = len(waiting)
            else:
                signing = margin if is_resting and not was_resting and has_begun and not live else 0
            yield from [(True, waiting.popleft()) for _ in range(min(signing, len(waiting)))]
            # A live rest must show at once, so that the bout before it ends.
            while is_resting and len(waiting) > (margin if was_resting or not live else 0):
                yield False, waiting.popleft()
        # A lone frame has nothing to be compared with.
        is_lone = still == 1 and not live and waiting[0].motion >= 0
        yield from (((has_begun and not is_resting) or is_lone, frame) for frame in waiting)
