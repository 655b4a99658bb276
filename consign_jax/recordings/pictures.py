"""Reads the pictures of a recording from a file or from memory."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from consign_jax.errors import UserError
from consign_jax.files import video
from consign_jax.files.video import Span, VideoInfo
from consign_jax.files.video_file import Picture

_SAMPLES, _SAMPLE_SECONDS = 150, 0.2


class FilePictures:
    """Reads the pictures of a video file or a folder of frames. Only a folder needs `fps`."""

    def __init__(self, path: Path, fps: float) -> None:
        self.name, self.info = str(path), video.probe(path)
        self._path, self._fps = path, fps

    def times(self) -> np.ndarray:
        return video.frame_times(self._path, self._fps)

    def timed(self, span: Span, square: bool = True) -> Iterator[tuple[float, Picture]]:
        return video.timed_pictures(self._path, span, self._fps, square)

    def sample(self, span: Span) -> Iterator[tuple[float, np.ndarray]]:
        return video.sample_frames(self._path, span, self._fps)


class ArrayPictures:
    """Reads pictures from an array or a list of RGB images."""

    name = "the array of frames"

    def __init__(self, images: Sequence[Any] | np.ndarray, fps: float) -> None:
        self._images, self._fps = images, fps
        if not len(images):
            raise UserError("There are no frames.")
        height, width, _ = as_bgr(images[0], 0).shape
        self.info = VideoInfo((width, height), (width, height), None, None)

    def times(self) -> np.ndarray:
        return np.arange(len(self._images)) / self._fps

    def timed(self, span: Span, square: bool = True) -> Iterator[tuple[float, Picture]]:
        for index in range(len(self._images))[span.indices(self.times())]:
            yield index / self._fps, functools.partial(as_bgr, self._images[index], index)

    def sample(self, span: Span) -> Iterator[tuple[float, np.ndarray]]:
        """Yields pairs of frames from all over the array. The two frames of a pair are a short time apart."""
        step = max(1, round(_SAMPLE_SECONDS * self._fps))
        firsts = range(0, len(self._images), max(2 * step, 2 * len(self._images) // _SAMPLES))
        indices = (index for first in firsts for index in (first, first + step) if index < len(self._images))
        return ((index / self._fps, as_bgr(self._images[index], index)) for index in indices)


def as_bgr(image: Any, index: int) -> np.ndarray:
    """Returns a copy, because a camera may fill the same array again."""
    rgb = np.asarray(image)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise UserError(f"Frame {index} is {rgb.dtype} {rgb.shape}; frames are uint8 RGB, [height, width, 3].")
    return rgb[..., ::-1].copy()
