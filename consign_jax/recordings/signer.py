"""Finds the signer in a frame that is wider or taller than a model's. The crop box keeps its size, and only slides."""

from collections.abc import Iterable

import cv2
import numpy as np

from consign_jax.recordings import layouts
from consign_jax.recordings.framing import Box, Region
from consign_jax.recordings.motion import changed_pixels

# A box that leaves out less of the frame than this stays at the centre.
_LEAST_SLACK = 0.03
# Motion is looked for on a grid with `_CELLS` cells along the frame's shorter side, between frames that are at most
# `_LONGEST_STEP` seconds apart.
_CELLS, _LONGEST_STEP = 48, 1.5
# A box stays where it is if it holds `_ENOUGH_HELD` of what the best box would hold, and its distance from the best box
# is less than `_NEAR_ENOUGH` of its own size.
_ENOUGH_HELD, _NEAR_ENOUGH = 0.95, 0.2
# A camera's picture is examined every `_LIVE_STEP` seconds, and old motion fades over `_LIVE_MEMORY` seconds.
_LIVE_STEP, _LIVE_MEMORY = 0.2, 5.0
# The bars around a padded picture vary by at most `_FLAT_LEVELS`, except in the `_BLURRED_PIXELS` next to it.
_FLAT_LEVELS, _BLURRED_PIXELS = 8, 16


def point_shares(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns the `[N, 2]` positions at which the face, upper body and hands were found, in shares of the frame."""
    shares = layouts.heatmap_points(points).reshape(-1, 2) / size
    return shares[np.isfinite(shares).all(-1)].clip(0, 1)


class SignerFinder:
    """Finds the signer from keypoints if it is given any, and otherwise from motion."""

    def __init__(self, size: tuple[int, int], aspect: float) -> None:
        shares = np.divide(Box.fitting(size, aspect).size, size)
        self._axis, self._share = int(shares.argmin()), float(shares.min())
        self.has_choice = self._share < 1 - _LEAST_SLACK
        self._cells = tuple(max(1, min(side, round(_CELLS * side / min(size)), 16 * _CELLS)) for side in size)
        self._motion = np.zeros(self._cells[::-1])
        self._points: np.ndarray | None = None
        self._picture = (1.0, 0.0)  # The picture between any flat bars starts and ends at these shares of the frame.
        self._last: tuple[float, np.ndarray] | None = None
        self._centre = 0.5

    def see_points(self, shares: np.ndarray) -> bool:
        if len(shares):
            self._points = np.histogram(shares[:, self._axis], self._cells[self._axis], (0, 1))[0]
        return bool(len(shares))

    def see_frames(self, frames: Iterable[tuple[float, np.ndarray]]) -> None:
        for time, image in frames:
            small = cv2.resize(image, self._cells, interpolation=cv2.INTER_AREA)
            if self._last and time - self._last[0] <= _LONGEST_STEP:
                changed = changed_pixels(self._last[1], small)
                # A cut changes everything, and counts no more than a sign does.
                self._motion += changed / max(1, 10 * changed.mean())
            self._last = (time, small)
            self._see_bars(image)

    def follow(self, time: float, image: np.ndarray) -> Region | None:
        """Takes a camera's next image, and returns the region to crop.

        The box moves only when it has lost much of the signer, because moving it looks like motion.
        """
        if self.has_choice and (not self._last or time - self._last[0] >= _LIVE_STEP - 1e-3):
            self._motion *= np.exp(-_LIVE_STEP / _LIVE_MEMORY)
            self.see_frames([(time, image)])
            return self.region()
        return self._at(self._centre)

    def region(self) -> Region | None:
        """Returns the region that holds the signer, or None if that is the centre of the frame."""
        # The hands dominate the counts, so square roots are used to weigh the whole signer more evenly.
        weights = np.sqrt(self._motion).sum(self._axis) if self._points is None else np.sqrt(self._points)
        edges, half = np.linspace(0, 1, len(weights) + 1), self._share / 2
        totals = np.cumsum([0, *weights])

        def held(centres: np.ndarray | float) -> np.ndarray:
            return np.interp(centres + half, edges, totals) - np.interp(centres - half, edges, totals)

        if totals[-1] > 0:
            centre = float(edges[held(edges).argmax()])
            for _ in range(3):
                before = np.interp(centre - half, edges, totals)
                ends = np.interp(before + held(centre) * np.array([0.02, 0.98]), totals, edges)
                centre = float(np.clip(ends.mean(), half, 1 - half))
            is_near = abs(centre - self._centre) < _NEAR_ENOUGH * self._share
            if not (is_near and held(self._centre) >= _ENOUGH_HELD * held(centre)):
                self._centre = centre
        if (first := self._picture[0]) < (last := self._picture[1]):
            self._centre = sorted((first + half, self._centre, last - half))[1]
        return self._at(self._centre)

    def _see_bars(self, image: np.ndarray) -> None:
        green = image[..., 1].T if self._axis else image[..., 1]
        lines = green[:: 1 + len(green) // _CELLS].astype(np.int16)
        first, last = _bar_share(lines), 1 - _bar_share(lines[:, ::-1])
        self._picture = (min(self._picture[0], first), max(self._picture[1], last))

    def _at(self, centre: float) -> Region | None:
        if abs(centre - 0.5) < 1e-3:
            return None
        centre = min(max(centre, self._share / 2), 1 - self._share / 2)
        low, high = centre - self._share / 2, centre + self._share / 2
        return Region(0, low, 1, high) if self._axis else Region(low, 0, high, 1)


def _bar_share(lines: np.ndarray) -> float:
    """Returns the share of the lines' length that a flat bar takes up at their start.

    A bar is recognised by its straight edge, which a signer in front of a plain wall does not have.
    """
    differs = np.abs(lines - lines[0, 0]) > _FLAT_LEVELS
    if not differs.any():
        return 1.0
    edges = np.flatnonzero(differs.mean(0) > 0.9)
    return (
        edges[0] / lines.shape[1] if len(edges) and not differs[:, : max(0, edges[0] - _BLURRED_PIXELS)].any() else 0.0
    )
