"""Decides which part of a frame a model sees. Pixels and keypoints are cropped to the same box."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from consign_jax.config import Preprocessing
from consign_jax.errors import UserError
from consign_jax.recordings.flow import encoded_flow
from consign_jax.recordings.jpeg import encode_frame
from consign_jax.types import AnyArray

# This margin is left around the signer's keypoints, as a share of their extent.
_MARGIN = 0.15
# An image gets this size if the model does not read it, and it only serves to show whether anything moves.
_GLIMPSE = (64, 64)


class Region(NamedTuple):
    """A region is a part of the frame that the model must see, in shares of the frame's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def of_pixels(cls, box: tuple[int, ...], size: tuple[int, int]) -> "Region":
        left, top, width, height = box
        if min(left, top) < 0 or min(width, height) < 1 or left + width > size[0] or top + height > size[1]:
            raise UserError(f"the crop {left},{top},{width},{height} does not lie in the {size[0]}x{size[1]} frame")
        return cls(left / size[0], top / size[1], (left + width) / size[0], (top + height) / size[1])

    def pixels(self, size: tuple[int, int]) -> tuple[slice, slice]:
        """Returns the region's rows and columns in a frame of that size."""
        left, top, right, bottom = (np.clip(self, 0, 1) * (size * 2)).round().astype(int).tolist()
        return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))

    @classmethod
    def around(cls, points: np.ndarray) -> "Region":
        """Returns the region around `points`, with a margin. The points are `[N, 2]`, in shares of the frame."""
        if not len(points):
            raise UserError("no signer was found to crop to; give the box as --crop LEFT,TOP,WIDTH,HEIGHT")
        low, high = np.percentile(points, [0.5, 99.5], axis=0)
        return cls(*np.concatenate([low - _MARGIN * (high - low), high + _MARGIN * (high - low)]).tolist())


class Box(NamedTuple):
    """A box is the rectangle that is cut from a frame. Its centre and size are in pixels."""

    centre: tuple[float, float]
    size: tuple[int, int]

    @classmethod
    @functools.lru_cache(maxsize=64)
    def fitting(cls, frame: tuple[int, int], aspect: float, region: Region | None = None) -> "Box":
        """Returns the smallest box of that aspect ratio around `region`, as far as the frame allows.

        Without a region, it returns the largest such box, at the centre of the frame.
        """
        left, top, right, bottom = np.multiply(region or (0, 0, 1, 1), frame * 2).tolist()
        wide, high = max(right - left, (bottom - top) * aspect), max(bottom - top, (right - left) / aspect)
        size = (
            max(1, round(min(wide, frame[0], frame[1] * aspect))),
            max(1, round(min(high, frame[1], frame[0] / aspect))),
        )
        middle = ((left + right) / 2, (top + bottom) / 2)
        x, y = (min(max(at, side / 2), whole - side / 2) for at, side, whole in zip(middle, size, frame, strict=True))
        return cls((x, y), size)

    def cut(self, image: np.ndarray) -> np.ndarray:
        left, top = (int(at - side / 2) for at, side in zip(self.centre, self.size, strict=True))
        return image[top : top + self.size[1], left : left + self.size[0]]

    def place(self, points: AnyArray) -> AnyArray:
        """Converts pixels to the box's coordinates, in which y spans -1 to 1 and all axes have the same unit."""
        return (points - np.array([*self.centre, 0], np.float32)) / (self.size[1] / 2)


def fit_image(image: np.ndarray, settings: Preprocessing, region: Region | None = None) -> np.ndarray:
    box = Box.fitting((image.shape[1], image.shape[0]), settings.aspect, region)
    return cv2.resize(box.cut(image), settings.stored_size or _GLIMPSE, interpolation=cv2.INTER_AREA)


def stored_images(fitted: Iterable[tuple[int, np.ndarray]], settings: Preprocessing) -> Iterator[bytes]:
    """Encodes BGR images for the cache, as optical flow or as JPEG. Each image comes with its number in the source."""
    return encoded_flow(fitted, settings.flow) if settings.flow else (encode_frame(image) for _, image in fitted)
