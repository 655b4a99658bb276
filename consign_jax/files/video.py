"""Reads video files and folders of frames as BGR frames with their times."""

import functools
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted, ns

from consign_jax.errors import UserError

# OpenCV would print its own complaints about a file that we go on to report by name.
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
import cv2

from consign_jax.files import video_file
from consign_jax.files.video_file import Picture

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"})
VIDEO_SUFFIXES = frozenset({
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".webm", ".mkv", ".avi", ".divx", ".dv", ".flv", ".f4v", ".mxf",
    ".mpg", ".mpeg", ".mpe", ".m2v", ".vob", ".mod", ".tod", ".ts", ".mts", ".m2t", ".m2ts", ".wmv", ".asf", ".ogv",
    ".h264", ".hevc", ".y4m", ".mjpeg", ".rm", ".rmvb",
})  # fmt: skip
# Containers round their timestamps to milliseconds.
_TIME_TOLERANCE = 1e-3
# The frames of a sample are `_SAMPLE_STEP` seconds apart. A recording of up to `_SAMPLED_WHOLE` seconds is sampled
# throughout, and a longer one in a few short bursts.
_SAMPLE_STEP, _SAMPLED_WHOLE, _BURSTS, _BURST_SECONDS = 0.2, 30, 16, 0.7


class VideoInfo(NamedTuple):
    size: tuple[int, int]  # This is the width and height at which a player shows the video.
    stored_size: tuple[int, int]  # This is also upright, and differs from `size` if the pixels are not square.
    fps: float | None  # This is None for a folder of frames.
    seconds: float | None  # This comes from the header, which may count the sound or state no length.


class Span(NamedTuple):
    """A span is a stretch of a recording, in seconds. It includes its start and excludes its end."""

    start: float = 0.0
    end: float = math.inf

    def has_begun(self, time: float) -> bool:
        return time >= self.start - _TIME_TOLERANCE

    def is_over(self, time: float) -> bool:
        return time >= self.end - _TIME_TOLERANCE

    def indices(self, times: np.ndarray) -> slice:
        return slice(*np.searchsorted(times, np.array(self) - _TIME_TOLERANCE))


def frame_files(folder: Path) -> list[Path]:
    """Returns the images in a folder in numeric order, so that `2.png` comes before `10.png`."""
    return _frame_files(folder, _version(folder))


def check_frame_files(folder: Path, span: Span, folder_fps: float) -> None:
    """Checks that each frame file in `span` starts with the signature of an image format."""
    for file in frame_files(folder)[span.indices(frame_times(folder, folder_fps))]:
        if not cv2.haveImageReader(str(file)):
            raise UserError(f"{file} cannot be read as an image")


def probe(path: Path) -> VideoInfo:
    return _probe(path, _version(frame_files(path)[0] if path.is_dir() else path))


def timed_pictures(path: Path, span: Span, folder_fps: float, square: bool = True) -> Iterator[tuple[float, Picture]]:
    """Yields the time in seconds and the picture of each frame in `span`.

    If `square` is false, the pixels stay as they are stored, and are not stretched to be square.
    """
    if path.is_dir():
        times = frame_times(path, folder_fps)
        for time, file in zip(times[span.indices(times)], frame_files(path)[span.indices(times)], strict=True):
            yield float(time), functools.partial(_read_image, file)
        return
    with closing(video_file.timed_pictures(path, span.start, square)) as pictures:
        within = itertools.takewhile(lambda timed: not span.is_over(timed[0]), pictures)
        yield from (timed for timed in within if not span.start or span.has_begun(timed[0]))


def timed_frames(path: Path, span: Span, folder_fps: float) -> Iterator[tuple[float, np.ndarray]]:
    return ((time, picture()) for time, picture in timed_pictures(path, span, folder_fps))


def sample_frames(path: Path, span: Span, folder_fps: float) -> Iterator[tuple[float, np.ndarray]]:
    """Yields at most 150 frames from all over the span. Most of them come shortly after the previous one."""
    end = min(span.end, seconds_of(path, folder_fps) or math.inf)
    if _SAMPLED_WHOLE < end - span.start < math.inf:
        starts = np.linspace(span.start, end, 2 * _BURSTS + 1)[1::2].tolist()
        bursts = [Span(start, start + _BURST_SECONDS) for start in starts]
    else:
        bursts = [Span(span.start, min(span.end, span.start + _SAMPLED_WHOLE))]
    due = -math.inf
    for burst in bursts:
        for time, picture in timed_pictures(path, burst, folder_fps):
            if time >= due:
                due = time + _SAMPLE_STEP - _TIME_TOLERANCE
                yield time, picture()


def seconds_of(path: Path, folder_fps: float) -> float | None:
    """Returns the approximate length of a recording in seconds, without reading it through."""
    return len(frame_files(path)) / folder_fps if path.is_dir() else probe(path).seconds


def frame_times(path: Path, folder_fps: float) -> np.ndarray:
    """Returns the time of every frame. A video has to be read through for this, so the result is cached."""
    return _frame_times(path, folder_fps, _version(path))


def _version(path: Path) -> tuple[int, ...]:
    """Returns a cache key that changes when the file does.

    Many clips may be spans of one long recording, so what is known about it is cached until it changes.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist")
    state = path.stat()
    return state.st_dev, state.st_ino, state.st_size, state.st_ctime_ns


@functools.lru_cache(maxsize=256)
def _frame_files(folder: Path, version: object) -> list[Path]:
    names = [path.name for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES]
    visible = natsorted((name for name in names if not name.startswith(".")), alg=ns.IGNORECASE)
    if not visible:
        raise UserError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return [folder / name for name in visible]


@functools.lru_cache(maxsize=4096)
def _probe(path: Path, version: object) -> VideoInfo:
    if not path.is_dir():
        return VideoInfo(*video_file.describe(path))
    height, width = _read_image(frame_files(path)[0]).shape[:2]
    return VideoInfo((width, height), (width, height), None, None)


@functools.lru_cache(maxsize=256)
def _frame_times(path: Path, folder_fps: float, version: object) -> np.ndarray:
    if path.is_dir():
        return np.arange(len(frame_files(path))) / folder_fps
    return np.fromiter((time for time, _ in timed_pictures(path, Span(), folder_fps)), float)


def _read_image(path: Path) -> np.ndarray:
    image = cv2.imread(str(path), cv2.IMREAD_COLOR)
    if image is None:
        raise UserError(f"{path} cannot be read as an image")
    video_file.check_frame_size(path, image.shape[1], image.shape[0])
    return image
