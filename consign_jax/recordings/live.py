"""Turns the images from a camera or a program into a recording."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from consign_jax.config import Preprocessing
from consign_jax.errors import UserError
from consign_jax.files.keypoints import as_points
from consign_jax.recordings.frames import Moment, Recording
from consign_jax.recordings.framing import Region
from consign_jax.recordings.keypoint_units import pixel_reader
from consign_jax.recordings.pictures import as_bgr
from consign_jax.recordings.signer import SignerFinder


def live_recording(
    frames: Iterable[Any] | None,
    fps: float,
    keypoints: Iterable[Any] | None,
    crop: tuple[int, ...] | None,
    settings: Preprocessing,
    frame_size: tuple[int, int] | None = None,
) -> Recording | None:
    """Returns a recording of live frames and keypoints, or None if `frames` is empty.

    `frames` are RGB images, or pairs of a time in seconds and an image. If `frames` is None, the keypoints lie in a
    frame of `frame_size`.
    """
    size = frame_size or settings.frame_size
    if frames is not None:
        timed = _timed_images(frames, fps)
        if (first := next(timed, None)) is None:
            return None
        size, timed = (first[1].shape[1], first[1].shape[0]), itertools.chain([first], timed)
    region, finder = Region.of_pixels(crop, size) if crop else None, SignerFinder(size, settings.aspect)
    rows = None if keypoints is None else (np.array(row, np.float32) for row in keypoints)

    def moments() -> Iterator[Moment]:
        if frames is None:
            yield from (Moment(index / fps, None, row, None, region) for index, row in enumerate(rows or ()))
            return
        for time, image in timed:
            row = None if rows is None else next(rows, np.empty(0))
            yield Moment(time, image.view, row, None, region or finder.follow(time, image))

    def to_pixels(rows: np.ndarray) -> np.ndarray:
        try:
            return pixel_reader(as_points(rows), settings, size, np.ones(2), None)(rows)
        except ValueError as error:
            raise UserError(f"A frame's keypoints have the shape {rows.shape[1:]}: {error}.") from error

    recording = Recording(moments(), size, is_live=True)
    return recording if keypoints is None else recording._replace(to_pixels=to_pixels)


def _timed_images(frames: Iterable[Any], fps: float) -> Iterator[tuple[float, np.ndarray]]:
    for index, item in enumerate(frames):
        time, rgb = item if isinstance(item, tuple) else (index / fps, item)
        yield float(time), as_bgr(rgb, index)
