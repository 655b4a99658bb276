"""Converts the keypoints that a file or a camera gives to pixels, in the layout that a model reads."""

from collections.abc import Callable

import numpy as np

from consign_jax.config import Preprocessing
from consign_jax.files.keypoints import as_holistic, as_points, converted_count
from consign_jax.recordings import layouts
from consign_jax.types import HOLISTIC, TWO_HANDS, WHOLEBODY

# If a frame's shorter side is no larger than this, its size is not in pixels but in shares or the user's own unit.
_SMALLEST_FRAME = 8


def are_shares(points: np.ndarray) -> bool:
    """Returns whether points from `layouts.positions` run from 0 to 1 across the frame, as MediaPipe's own do."""
    found = points[np.isfinite(points[..., 0])][:, :2]
    return bool(len(found) and np.median(np.abs(found)) < 1.5)


def pixel_reader(
    sample: np.ndarray, settings: Preprocessing, frame: tuple[int, int], stretch: np.ndarray, remedy: str | None
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that converts rows of keypoints like those in `sample` to pixels.

    The keypoints lie in a frame of size `frame`, and the function multiplies their x and y by `stretch`. If the sample
    does not fit, a ValueError says why. `remedy` is the advice to give if most points lie outside the frame. If it is
    None, such points are allowed.
    """
    count, expected = sample.shape[1], settings.keypoint_count
    only_hands = expected == TWO_HANDS and converted_count(count) in (HOLISTIC, WHOLEBODY)
    if expected not in (count, converted_count(count)) and not only_hands:
        raise ValueError(f"has {count} points a frame, where {expected} are expected")
    points = layouts.positions(sample)
    scale = np.array(frame if min(frame) > _SMALLEST_FRAME and are_shares(points) else (1, 1))
    found = points[np.isfinite(points[..., 0])][:, :2] * scale
    if remedy and len(found) and ((found < 0) | (found > frame)).any(-1).mean() > 0.5:
        raise ValueError(f"has most of its points outside the {frame[0]}x{frame[1]} frame; {remedy}")
    # Depth has the unit of x.
    factors = (scale * stretch)[[0, 1, 0]].astype(np.float32)

    def to_pixels(rows: np.ndarray) -> np.ndarray:
        pixels = layouts.positions(as_points(rows)) * factors
        return pixels if count == expected else pixels[:, -TWO_HANDS:] if only_hands else as_holistic(pixels)

    return to_pixels
