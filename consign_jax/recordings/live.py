"""Images from a camera or a program, as a recording."""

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
from consign_jax.recordings.signer import SignerFinder


def live_recording(
    frames: Iterable[Any],
    fps: float,
    keypoints: Iterable[Any] | None,
    crop: tuple[int, ...] | None,
    settings: Preprocessing,
) -> Recording | None:
    """`frames` are RGB images, or pairs of a time in seconds and an image. It is None if there are none."""
    timed = _timed_images(frames, fps)
    if (first := next(timed, None)) is None:
        return None
    size = (first[1].shape[1], first[1].shape[0])
    region, finder = Region.of_pixels(crop, size) if crop else None, SignerFinder(size, settings.aspect)

    def moments() -> Iterator[Moment]:
        rows = None if keypoints is None else iter(keypoints)
        for time, image in itertools.chain([first], timed):
            row = None if rows is None else np.array(next(rows, ()), np.float32)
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
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise UserError(f"Frame {index} is {rgb.dtype} {rgb.shape}; frames are uint8 RGB, [height, width, 3].")
        # A copy, because a camera may fill the same array again.
        yield float(time), rgb[..., ::-1].copy()
