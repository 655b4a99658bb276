"""Combines a clip's files into one recording, in which each frame has its keypoints and features."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from consign_jax.config import Preprocessing
from consign_jax.corpora.corpus import Clip
from consign_jax.errors import UserError, option
from consign_jax.files.arrays import open_features, rows_of
from consign_jax.files.keypoints import Keypoints, checked_keypoints, open_keypoints
from consign_jax.files.video import Span
from consign_jax.files.video_file import Picture
from consign_jax.recordings.frames import Moment, Recording, model_frames, record_of
from consign_jax.recordings.framing import Region
from consign_jax.recordings.keypoint_units import pixel_reader
from consign_jax.recordings.pictures import ArrayPictures, FilePictures
from consign_jax.recordings.records import Record
from consign_jax.recordings.signer import SignerFinder, point_shares
from consign_jax.recordings.timing import check_has_frames, within_limit

# A span may end this many seconds after the recording does, because annotation tools round their times.
_END_TOLERANCE = 0.5
# A span's length may differ by this many frames from what its seconds and its frame rate imply.
_ROUNDING_FRAMES = 3


def extract(clip: Clip, settings: Preprocessing) -> Record:
    return record_of(list(within_limit(model_frames(ClipFiles(clip, settings).recording(), settings))), settings)


class InMemory(NamedTuple):
    """Holds arrays that stand in for a clip's files."""

    frames: Sequence[Any] | np.ndarray | None = None
    keypoints: np.ndarray | None = None
    features: np.ndarray | None = None


class ClipFiles:
    """Reads a clip's files. It raises UserError if they are missing or unreadable, or do not belong together."""

    def __init__(
        self, clip: Clip, settings: Preprocessing, tracked: bool = False, memory: InMemory = InMemory()
    ) -> None:
        """A `tracked` clip gets its keypoints from its images, so it needs images and no keypoints of its own."""
        self.clip, self.memory, self._settings = clip, memory, settings
        self._names = {name: str(getattr(clip, name) or "the array") for name in ("keypoints", "features")}
        needs_images = bool(settings.stored_size or tracked)
        if needs_images and clip.video is None and memory.frames is None:
            raise UserError("there is no video, which this model needs")
        self._keypoints = keypoints_of(clip, memory) if settings.keypoint_count and not tracked else None
        self._features = _features(clip, memory, settings.feature_count) if settings.feature_count else None
        stated_fps, stated_size = self._keypoints[1:] if self._keypoints else (None, None)
        self._fps = stated_fps or clip.fps or settings.file_fps or settings.fps

        self._pictures: FilePictures | ArrayPictures | None = None
        if memory.frames is not None:
            self._pictures = ArrayPictures(memory.frames, self._fps)
        # A known corpus states its rate and size, so its keypoints can be used without its frames.
        elif clip.video and (needs_images or (self._keypoints and (clip.video.exists() or not clip.frame_size))):
            self._pictures = FilePictures(clip.video, self._fps)
        self._info = info = self._pictures.info if self._pictures else None
        self.assumes_rate = not (stated_fps or clip.fps or (info and info.fps))
        self.assumes_size = bool(self._keypoints) and not (stated_size or clip.frame_size or info)

        # A model of format 1 or 2 whose corpus had oblong pixels learnt from them as they are stored.
        self._is_square = not info or info.stored_size != settings.frame_size
        stored = info.stored_size if info else clip.frame_size or settings.frame_size
        self.size = info.size if info and self._is_square else stored
        self._stretch, self._keypoint_frame = np.divide(self.size, stored), stated_size or stored
        width, height = np.multiply(self._keypoint_frame, self._stretch).round().astype(int).tolist()
        self._keypoint_size = (width, height)

    def recording(self, region: Region | None = None) -> Recording:
        """Returns the clip as a recording that is cropped to `region`. Without one, it looks for the signer."""
        moments = self._moments(region or self._signer())
        return (
            Recording(moments, self._keypoint_size, self._to_pixels())
            if self._keypoints
            else Recording(moments, self.size)
        )

    def point_shares(self) -> np.ndarray | None:
        """Returns a sample of the keypoints' positions in shares of the frame, or None if there are no keypoints."""
        if not self._keypoints:
            return None
        return point_shares(self._to_pixels()(self._sample()), self._keypoint_size)

    def sample_frames(self) -> Iterator[tuple[float, np.ndarray]]:
        return self._pictures.sample(self.clip.span) if self._pictures else iter(())

    def _signer(self) -> Region | None:
        finder = SignerFinder(self.size if self._info else self._keypoint_size, self._settings.aspect)
        if not finder.has_choice:
            return None
        shares = self.point_shares()
        has_points = shares is not None and finder.see_points(shares)
        # If there are keypoints, the frames only have to show whether the picture is padded, and one is enough.
        finder.see_frames(itertools.islice(self.sample_frames(), 1 if has_points else None))
        return finder.region()

    def _to_pixels(self) -> Callable[[np.ndarray], np.ndarray]:
        remedy = "do they belong to this video?" if self._info else f"is {option('frame_size')} right?"
        try:
            return pixel_reader(self._sample(), self._settings, self._keypoint_frame, self._stretch, remedy)
        except ValueError as error:
            raise UserError(f"{self._names['keypoints']} {error}") from error

    def _sample(self) -> np.ndarray:
        assert self._keypoints is not None
        span, rows = self.clip.span, len(self._keypoints.rows)
        first = self._first_row(rows, 0)
        return self._keypoints.sample(slice(first, first + 1 + int(min(self._frames_in(span.end - span.start), rows))))

    def _frames_in(self, seconds: float) -> float:
        """Returns roughly how many of the source's frames that many seconds hold."""
        return seconds * ((self._info and self._info.fps) or self._fps)

    def _all_times(self) -> np.ndarray:
        if self._pictures:
            return self._pictures.times()
        rows = (
            len(self._keypoints.rows) if self._keypoints else len(np.asarray(self._features)) * self.clip.feature_stride
        )
        return np.arange(rows) / self._fps

    def _first_row(self, rows: int, slack: int) -> int:
        """Returns the row of an array at which the clip's span starts.

        An array covers either the whole recording or just the span. Its length usually tells which, and then the video
        does not have to be read.
        """
        span = self.clip.span
        is_short = rows + _ROUNDING_FRAMES < self._frames_in(span.end - _END_TOLERANCE) < math.inf
        if not span.start or (is_short and rows <= self._frames_in(span.end - span.start) + _ROUNDING_FRAMES):
            return 0
        times = self._all_times()
        return span.indices(times).start if 0 <= rows - len(times) <= slack else 0

    def _timed_pictures(self) -> Iterable[tuple[float, Picture | None]]:
        span = self.clip.span
        if self._pictures:
            return self._pictures.timed(span, self._is_square)
        times = self._all_times()
        return zip(times[span.indices(times)].tolist(), itertools.repeat(None))

    def _moments(self, region: Region | None) -> Iterator[Moment]:
        clip, stride = self.clip, self.clip.feature_stride
        keypoints: Iterator[np.ndarray | None] = itertools.repeat(None)
        features: Iterator[np.ndarray | None] = itertools.repeat(None)
        lengths = {}
        if self._keypoints:
            lengths["keypoints"] = (rows := len(self._keypoints.rows)), 0
            keypoints = rows_of(self._keypoints.rows, self._first_row(rows, 0))
        if self._features is not None:
            lengths["features"] = (rows := len(self._features) * stride), stride - 1
            features = _feature_rows(clip, self._features, self._first_row(rows, stride - 1))
        count, time, arrays = 0, 0.0, zip(keypoints, features, strict=False)
        for time, picture in self._timed_pictures():
            count += 1
            if found := next(arrays, None):
                yield Moment(time, picture, *found, region)
        self._check_span(count, time)
        for name, (rows, slack) in lengths.items():
            if not (0 <= rows - count <= slack or self._covers_recording(rows, slack)):
                raise UserError(
                    f"the {name} in {self._names[name]} have {rows} frames, but {self._timed_by} has {count}"
                )

    def _covers_recording(self, rows: int, slack: int) -> bool:
        if self.clip.span == Span():
            return False
        times = self._all_times()
        return 0 <= rows - len(times) <= slack and self._first_row(rows, slack) == self.clip.span.indices(times).start

    @property
    def _timed_by(self) -> str:
        return self._pictures.name if self._pictures else self._names["keypoints" if self._keypoints else "features"]

    def _check_span(self, count: int, last: float) -> None:
        span = self.clip.span
        check_has_frames(self._timed_by, span, count)
        if last + 1 / self._fps + _END_TOLERANCE < span.end < math.inf:
            # A recorder may write no frames while nothing moves.
            goes_on = self._pictures and next(self._pictures.timed(Span(span.end)), None)
            if not goes_on:
                raise UserError(f"{self._timed_by} ends at {last:.1f} s, before the clip's end at {span.end:g} s")


def keypoints_of(clip: Clip, memory: InMemory) -> Keypoints:
    if memory.keypoints is not None:
        return checked_keypoints("the array", Keypoints(memory.keypoints))
    if clip.keypoints is None:
        raise UserError("there are no keypoints, which this model needs")
    return open_keypoints(clip.keypoints)


def _features(clip: Clip, memory: InMemory, expected: int) -> np.ndarray:
    features = open_features(clip.features) if clip.features else memory.features
    if features is None:
        raise UserError("there are no features, which this model needs")
    if features.ndim != 2 or features.shape[1] != expected:
        name = clip.features or "the array"
        raise UserError(f"{name} has {features.shape[-1]} values a frame, where {expected} are expected")
    return features


def _feature_rows(clip: Clip, features: np.ndarray, first: int) -> Iterator[np.ndarray]:
    """Yields a row of features for each frame, starting at the frame `first`."""
    skipped = first % clip.feature_stride
    for row in rows_of(features, first // clip.feature_stride):
        if not np.isfinite(row).all():
            raise UserError(f"the features in {clip.features or 'the array'} are not all finite")
        yield from itertools.repeat(row, clip.feature_stride - skipped)
        skipped = 0
