"""Keeps MediaPipe on one person. On its own, it follows anyone that it finds once it has lost the signer."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from consign_jax.recordings.framing import Region
from consign_jax.recordings.landmarks import Landmarker

_SHOULDERS = [11, 12]
_GREY = 128
# MediaPipe needs one frame to lose a person who has been hidden, and another to find the next.
_ATTEMPTS = 3


class _Person(NamedTuple):
    centre: np.ndarray  # This is the midpoint between the shoulders.
    width: float

    @classmethod
    def of(cls, row: np.ndarray) -> "_Person | None":
        left, right = row[_SHOULDERS, :2]
        return cls((left + right) / 2, float(np.linalg.norm(left - right))) if np.isfinite(left + right).all() else None

    def is_near(self, other: "_Person | None") -> bool:
        return other is not None and math.dist(self.centre, other.centre) < max(self.width, other.width)


class Tracker:
    """Follows the first person found in a recording, and returns their keypoints in each BGR frame, in pixels."""

    def __init__(self, new_landmarker: Callable[[], Landmarker]) -> None:
        self._new_landmarker, self._landmarker = new_landmarker, new_landmarker()
        self._region: Region | None = None
        self._last: tuple[_Person, np.ndarray] | None = None
        self._bystanders: list[_Person] = []

    def __call__(self, time: float, image: np.ndarray, region: Region | None = None) -> np.ndarray:
        """Returns the signer's keypoints in the whole image's pixels, but looks for them only within the `region`."""
        if region != self._region:
            self._region, self._last, self._bystanders = region, None, []
        rows, columns = (region or Region(0, 0, 1, 1)).pixels((image.shape[1], image.shape[0]))
        return self._follow(time, image[rows, columns]) + np.array([columns.start, rows.start, 0], np.float32)

    def close(self) -> None:
        self._landmarker.close()

    def _follow(self, time: float, image: np.ndarray) -> np.ndarray:
        for _ in range(_ATTEMPTS):
            shown = _without(self._bystanders, self._last[0], image) if self._last else image
            row = self._landmarker(time, shown)
            person = _Person.of(row)
            if person and self._last and not person.is_near(self._last[0]) and self._is_bystander(person):
                continue
            if person:
                self._last, self._bystanders = (person, image), []
            if person or not self._bystanders:
                return row
        return np.full_like(row, np.nan)

    def _is_bystander(self, person: _Person) -> bool:
        """Returns whether this person was already there when the signer was last seen.

        If not, the person is taken to be the signer, who has moved, as happens at a cut.
        """
        if any(map(person.is_near, self._bystanders)):
            return True
        assert self._last is not None
        signer, image = self._last
        with closing(self._new_landmarker()) as landmarker:
            was_there = person.is_near(_Person.of(landmarker(0, _without([signer], person, image))))
        self._bystanders += [person] * was_there
        return was_there


def _without(others: list[_Person], kept: _Person, image: np.ndarray) -> np.ndarray:
    """Returns the image with every pixel greyed out that is nearer to one of the `others` than to `kept`."""
    for other in others:
        (across, down), (x, y) = other.centre - kept.centre, (other.centre + kept.centre) / 2
        rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
        image = np.where((((columns - x) * across + (rows - y) * down) > 0)[..., None], np.uint8(_GREY), image)
    return image
