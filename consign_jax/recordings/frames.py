"""Turns a live recording, or one of any length, into a model's frames. Only a few frames are in memory at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from consign_jax.config import Preprocessing
from consign_jax.errors import UserError
from consign_jax.files.video_file import Picture
from consign_jax.recordings import layouts
from consign_jax.recordings.framing import Box, Region, fit_image, stored_images
from consign_jax.recordings.motion import MOVING, MotionMeter
from consign_jax.recordings.records import Record
from consign_jax.recordings.timing import resample
from consign_jax.types import AnyArray

MAX_GAP_SECONDS = 600
# Arrays are worked on for this many frames at once, unless the recording is live.
_FRAMES_AT_ONCE = 64

# A tracker takes a time, a BGR image and the part of it that a model sees. It returns keypoints in image pixels.
Track = Callable[[float, np.ndarray, Region | None], np.ndarray]


class Moment(NamedTuple):
    """A moment is one frame of the source, before it is brought to the model's rate and size."""

    time: float
    picture: Picture | None = None
    keypoints: np.ndarray | None = None  # This is one row, in the source's own shape and units.
    features: np.ndarray | None = None
    region: Region | None = None  # The model must see this part of the frame. By default it sees the centre.


class Recording(NamedTuple):
    moments: Iterable[Moment]
    size: tuple[int, int]  # This is the size of the frame that the keypoints lie in.
    to_pixels: Callable[[np.ndarray], np.ndarray] = layouts.positions  # This converts rows of keypoints to pixels.
    is_live: bool = False


class Frame(NamedTuple):
    """Holds one frame at the model's rate. Its fields match a Record's, but `joints` need not be centred yet."""

    time: float
    stored: bytes | None = None
    points: np.ndarray | None = None
    joints: np.ndarray | None = None
    features: np.ndarray | None = None
    motion: float = MOVING


class _Kept(NamedTuple):
    number: int  # This is the frame's number in the source, so the repeats of a frame at a higher rate share it.
    moment: Moment
    image: np.ndarray | None  # It has the stored size, or is small if it was read only for tracking.


def model_frames(recording: Recording, settings: Preprocessing, track: Track | None = None) -> Iterator[Frame]:
    kept: Iterator[_Kept] = _kept(recording, settings, track)
    stored: Iterator[bytes | None] = itertools.repeat(None)
    if settings.stored_size:
        kept, images = itertools.tee(kept)
        stored = stored_images(((x.number, np.asarray(x.image)) for x in images), settings)
    meter, ticks = MotionMeter(settings.fps, settings.keypoint_count), itertools.count()
    start, number, motion = None, -1, 0.0
    while part := list(itertools.islice(kept, 1 if recording.is_live else _FRAMES_AT_ONCE)):
        start = part[0].moment.time if start is None else start
        for one, points, joints, measured in zip(part, *_measured(part, recording, settings, meter), strict=False):
            number, motion = one.number, motion if one.number == number else measured
            yield Frame(start + next(ticks) / settings.fps, next(stored), points, joints, one.moment.features, motion)


def kept_moments(recording: Recording, fps: float) -> Iterator[Moment]:
    """Yields the moments that `model_frames` would use, without their pictures."""
    return (moment._replace(picture=None) for _, moment in resample(_in_order(recording.moments), fps))


def placed_keypoints(moments: Sequence[Moment], recording: Recording, settings: Preprocessing) -> np.ndarray:
    """Returns the moments' keypoints in their own layout, relative to the part of the frame that the model sees.

    That part spans -1 to 1 in y, and the other axes have the same unit.
    """
    box = Box.fitting(recording.size, settings.aspect, moments[0].region)
    return box.place(recording.to_pixels(np.array([moment.keypoints for moment in moments])))


def heatmap_centres(placed: AnyArray, settings: Preprocessing) -> AnyArray:
    return layouts.heatmap_points(placed) / np.array([settings.aspect, 1], np.float32)


def record_of(frames: Sequence[Frame], settings: Preprocessing) -> Record:
    _, stored, *rows, motion = zip(*frames, strict=True)
    points, joints, features = (None if x[0] is None else np.array(x) for x in rows)
    joints = None if joints is None else layouts.centred(joints, settings.keypoint_count)
    images = None if stored[0] is None else list(stored)
    return Record(len(frames), images, points, joints, features, np.array(motion, np.float32))


def frames_of(record: Record, fps: float) -> Iterator[Frame]:
    columns = (itertools.repeat(None) if x is None else x for x in record[1:])
    return map(Frame, (index / fps for index in range(record.length)), *columns)


def _kept(recording: Recording, settings: Preprocessing, track: Track | None) -> Iterator[_Kept]:
    last = None
    for number, moment in resample(_in_order(recording.moments), settings.fps):
        if last is None or last.number != number:
            image = moment.picture() if moment.picture and (settings.stored_size or track) else None
            if track and image is not None:
                moment = moment._replace(keypoints=track(moment.time, image, moment.region))
            fitted = None if image is None else fit_image(image, settings, moment.region)
            last = _Kept(number, moment._replace(picture=None) if moment.picture else moment, fitted)
        yield last


def _in_order(moments: Iterable[Moment]) -> Iterator[tuple[float, tuple[int, Moment]]]:
    before = None
    for number, moment in enumerate(moments):
        if not math.isfinite(moment.time) or (before is not None and not 0 < moment.time - before <= MAX_GAP_SECONDS):
            raise UserError(f"frame {number} is at {moment.time:g} s; times must rise, by at most {MAX_GAP_SECONDS} s")
        before = moment.time
        yield moment.time, (number, moment)


def _measured(
    part: Sequence[_Kept], recording: Recording, settings: Preprocessing, meter: MotionMeter
) -> tuple[Iterable[np.ndarray | None], Iterable[np.ndarray | None], Iterable[float]]:
    """Returns the frames' points, joints and motion.

    Features have no known scale, so frames that have only features never count as still.
    """
    first, nothing = part[0].moment, itertools.repeat(None)
    images = [np.asarray(x.image) for x in part] if part[0].image is not None else None
    if first.keypoints is not None:
        placed = placed_keypoints([x.moment for x in part], recording, settings)
        skeletons = layouts.skeleton_of(placed)
        return heatmap_centres(placed, settings), skeletons, meter(images, skeletons)
    if images:
        return nothing, nothing, meter(images, None)
    features = np.array([x.moment.features for x in part], np.float32)
    return nothing, nothing, (MOVING + np.abs(np.diff(features, axis=0, prepend=features[:1])).mean(1)).tolist()
