"""Turns a clip's files into a record. Training and transcription both go through here."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from consign_jax.config import Preprocessing
from consign_jax.corpora.corpus import Clip
from consign_jax.errors import UserError
from consign_jax.files import video
from consign_jax.files.keypoints import open_keypoints
from consign_jax.pipeline import layouts
from consign_jax.pipeline.records import Record, encode_frame

MAX_CLIP_FRAMES = 10_000
# How far past the recording a span may end: annotation tools round.
_END_TOLERANCE = 0.5

Item = TypeVar("Item")


def extract(clip: Clip, settings: Preprocessing) -> Record:
    """Raises UserError for files that are missing or unreadable, or that do not belong together."""
    if settings.stored_size and clip.video is None:
        raise UserError("there is no video, which the rgb stream needs")
    if settings.keypoint_count and clip.keypoints is None:
        raise UserError("there are no keypoints, which this model needs")
    keypoints = _open_matching_layout(clip.keypoints, settings) if settings.keypoint_count and clip.keypoints else None

    frames = None
    size = settings.frame_size if clip.video is None else video.probe(clip.video).size
    if clip.video is not None and settings.stored_size:
        times, chosen, frames = _decode(clip.video, clip.span, settings)
    else:
        assert keypoints is not None
        times = _all_times(clip.video, settings.fps) if clip.video else np.arange(len(keypoints)) / settings.fps
        times = times[clip.span.indices(times)]
        chosen = list(resample(zip(times, range(len(times)), strict=True), settings.fps))
    _check_span(clip, times, settings.fps)
    if keypoints is None:
        return Record(len(chosen), frames)

    points = layouts.positions(_rows_of_span(clip, keypoints, len(times), settings.fps)[chosen])
    _check_scale(clip, points, size)
    left, top, width, height = _centre_crop(size, settings.aspect)
    points -= np.array([left + width / 2, top + height / 2, 0], np.float32)
    heatmap_points = layouts.heatmap_points(points) / np.array([width / 2, height / 2], np.float32)
    return Record(len(chosen), frames, heatmap_points, layouts.joints(points / (height / 2)))


def resample(timed: Iterable[tuple[float, Item]], fps: float) -> Iterator[Item]:
    """The item nearest to each tick of a clock that starts at the first."""
    tick, first, previous, interval = 0, 0.0, None, 1 / fps
    for time, item in timed:
        if previous is None:
            first = time
        else:
            interval = time - previous[0]
            while first + tick / fps < time - interval / 2:
                yield previous[1]
                tick = _next_tick(tick)
        previous = (time, item)
    while previous is not None and (tick == 0 or first + (tick + 0.5) / fps < previous[0] + interval):
        yield previous[1]
        tick = _next_tick(tick)


def _next_tick(tick: int) -> int:
    if tick >= MAX_CLIP_FRAMES:
        raise UserError(f"the clip is longer than {MAX_CLIP_FRAMES:,} frames; cut it into shorter ones")
    return tick + 1


def _decode(path: Path, span: video.Span, settings: Preprocessing) -> tuple[np.ndarray, list[int], list[bytes]]:
    """The times of all frames in the span, which of them are kept, and those as JPEG."""
    times: list[float] = []

    def numbered() -> Iterator[tuple[float, tuple[int, np.ndarray]]]:
        for time, frame in video.timed_frames(path, span, settings.fps):
            times.append(time)
            yield time, (len(times) - 1, frame)

    chosen, frames = [], []
    for index, frame in resample(numbered(), settings.fps):
        left, top, width, height = _centre_crop((frame.shape[1], frame.shape[0]), settings.aspect)
        cropped = frame[top : top + height, left : left + width]
        chosen.append(index)
        frames.append(encode_frame(cv2.resize(cropped, settings.stored_size, interpolation=cv2.INTER_AREA)))
    return np.array(times), chosen, frames


def _centre_crop(size: tuple[int, int], aspect: float) -> tuple[int, int, int, int]:
    """Left, top, width and height of the largest central box of that aspect."""
    width, height = (min(size[0], max(1, round(size[1] * aspect))), min(size[1], max(1, round(size[0] / aspect))))
    return (size[0] - width) // 2, (size[1] - height) // 2, width, height


def _all_times(path: Path, fps: float) -> np.ndarray:
    return _remembered_times(path, fps, path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _remembered_times(path: Path, fps: float, changed_at: int) -> np.ndarray:
    """Many clips may be spans of one long recording, which should be scanned once."""
    return video.frame_times(path, fps)


def _open_matching_layout(path: Path, settings: Preprocessing) -> np.ndarray:
    keypoints = open_keypoints(path)
    if keypoints.shape[1] != settings.keypoint_count:
        raise UserError(f"{path} has {keypoints.shape[1]} points a frame, where {settings.keypoint_count} are expected")
    return keypoints


def _check_span(clip: Clip, times: np.ndarray, fps: float) -> None:
    file = clip.video or clip.keypoints
    if not len(times):
        raise UserError(f"{file} has no frames from {clip.span.start:g} s to {clip.span.end:g} s")
    if np.isfinite(clip.span.end) and clip.span.end > times[-1] + 1 / fps + _END_TOLERANCE:
        raise UserError(f"{file} ends at {times[-1]:.1f} s, before the clip's end at {clip.span.end:g} s")


def _rows_of_span(clip: Clip, keypoints: np.ndarray, frames: int, fps: float) -> np.ndarray:
    """A keypoint file may cover just the clip, or the whole recording that the clip is part of."""
    if len(keypoints) == frames:
        return keypoints
    times = _all_times(clip.video, fps) if clip.video else np.arange(len(keypoints)) / fps
    if len(keypoints) != len(times):
        raise UserError(f"the keypoints in {clip.keypoints} have {len(keypoints)} frames, but the video has {frames}")
    return keypoints[clip.span.indices(times)]


def _check_scale(clip: Clip, points: np.ndarray, size: tuple[int, int]) -> None:
    found = points[np.isfinite(points[..., 0])][:, :2]
    if not len(found):
        return
    if min(size) > 8 and np.median(np.abs(found)) < 1.5:
        raise UserError(f"the keypoints in {clip.keypoints} look scaled to 0..1; they must be in pixels")
    if ((found < 0) | (found > size)).any(-1).mean() > 0.5:
        remedy = "do they belong to this video?" if clip.video else "is data.frame_size right?"
        raise UserError(f"most keypoints in {clip.keypoints} lie outside the {size[0]}x{size[1]} frame; {remedy}")
