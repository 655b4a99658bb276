"""Joins the outputs of overlapping windows."""

from collections.abc import Collection

import numpy as np

from consign_jax.types import BLANK, FEATURES

Outputs = dict[str, np.ndarray]

# `passing_lead` takes its median from this many steps before the earliest possible seam onwards.
_HISTORY = 12


class Stitcher:
    """Joins overlapping windows at seams, which are the steps where one window's outputs give way to the next one's.

    Two windows may put a sign's spike on different steps, and a seam between those steps would lose or double the sign.
    So each seam goes where both windows have emitted the same signs. It also goes near the middle of their overlap,
    where both have context.
    """

    def __init__(self, deciding: Collection[str] = ()) -> None:
        """If `deciding` names some heads, only those heads decide where the seams go."""
        self._deciding = set(deciding)
        self._held: Outputs = {}
        self._first = self._latest = self.released = self.end = 0

    def add(self, first: int, outputs: Outputs) -> None:
        """Adds the outputs of a window that starts at step `first`. It must end later than the windows before it."""
        seam = self._seam(first, outputs) if self._held else first
        self._held = {
            name: np.concatenate([self._held.get(name, x)[: seam - self._first], x[seam - first :]])
            for name, x in outputs.items()
        }
        self._latest, self.end = first, first + len(next(iter(outputs.values())))

    def release(self, until: int | None = None) -> Outputs:
        """Returns the outputs before step `until` that have not been released yet. No later window changes them."""
        until = self.end if until is None else max(self.released, until)
        outputs = {name: x[self.released - self._first : until - self._first] for name, x in self._held.items()}
        keep = min(until, self._latest)
        self._held = {name: x[keep - self._first :] for name, x in self._held.items()}
        self._first, self.released = keep, until
        return outputs

    def _seam(self, first: int, outputs: Outputs) -> int:
        overlap = self.end - first
        seams = np.arange(max(self.released - first, overlap // 4), overlap + 1)
        costs = np.abs(seams - overlap / 2) / (overlap + 1)
        for name in (outputs.keys() & self._deciding) or (outputs.keys() - {FEATURES}):
            old, new = self._held[name][first - self._first :], outputs[name][:overlap]
            differs = np.pad(np.abs(np.exp(old) - np.exp(new)).sum(-1), 1)
            costs += (
                10 * passing_lead(old, new, max(0, seams[0] - _HISTORY))[seams] + differs[seams] + differs[seams + 1]
            )
        return first + int(seams[costs.argmin()])


def passing_lead(one: np.ndarray, other: np.ndarray, since: int = 0) -> np.ndarray:
    """Returns, for the place before each step, how many glosses one output has emitted that the other has yet to emit.

    After an error, one output stays ahead for good, and that says nothing about a seam. So the median difference
    between their counts, from the step `since` on, is taken off.
    """
    paths = np.array([one.argmax(-1), other.argmax(-1)])
    counts = np.cumsum((paths != BLANK) & (np.diff(paths, prepend=BLANK) != 0), axis=1)
    lead = np.pad(counts[0] - counts[1], (1, 0))
    return np.abs(lead - np.median(lead[since:]))


def join_windows(windows: dict[int, Outputs]) -> Outputs:
    """Returns the outputs of a whole clip. `windows` maps each window's first step to that window's outputs."""
    stitcher = Stitcher()
    for first in sorted(windows):
        stitcher.add(first, windows[first])
    return stitcher.release()
