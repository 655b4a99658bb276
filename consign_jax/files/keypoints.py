"""Reads keypoints from arrays of several shapes, from `.pose` files, and from folders with a file for each frame."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from consign_jax.errors import UserError
from consign_jax.files.arrays import open_archive, open_array
from consign_jax.files.pose_files import read_openpose, read_pose
from consign_jax.types import HOLISTIC, TWO_HANDS, WHOLEBODY

KEYPOINT_SUFFIXES = (".npy", ".npz", ".pose")
MAX_POINTS = 2048

_BODY, _BODY_AND_HANDS, _WITH_IRISES = 33, 75, 553
_KNOWN_COUNTS = (HOLISTIC, WHOLEBODY, TWO_HANDS, _BODY, _BODY_AND_HANDS, _WITH_IRISES, 137, 21)
# `_FLAT` maps the length of a flat row to the number of values for each point. MediaPipe's tutorials give the body's
# points a fourth value, their visibility, and `_WITH_VISIBILITY` lists the lengths of such rows.
_FLAT = {count * values: values for count in (HOLISTIC, WHOLEBODY, TWO_HANDS, _BODY_AND_HANDS) for values in (2, 3)}
_WITH_VISIBILITY = tuple(3 * count + _BODY for count in (HOLISTIC, _WITH_IRISES, _BODY_AND_HANDS))
_ARCHIVE_NAMES = ("keypoints", "landmarks", "poses", "pose", "joints", "data")
_SAMPLE_FRAMES = 500


class Keypoints(NamedTuple):
    rows: np.ndarray  # There is one row for each frame, in the shape in which it is stored.
    # A .pose file states both of these, and a .npz file may state the rate. Other files state neither.
    fps: float | None = None
    frame_size: tuple[int, int] | None = None

    @property
    def values(self) -> np.ndarray:
        return as_points(self.rows)

    def sample(self, frames: slice = slice(None)) -> np.ndarray:
        """Returns a sample of `values` that is spread evenly over those frames."""
        rows = self.rows[frames]
        return as_points(rows[:: math.ceil(len(rows) / _SAMPLE_FRAMES) or 1])


def open_keypoints(path: Path) -> Keypoints:
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() not in (".pose", ".npz"):
        return checked_keypoints(path, Keypoints(open_array(path)))
    return _read_whole(path, tuple(file.stat().st_ctime_ns for file in (path, *keypoint_frames(path))))


def as_points(rows: np.ndarray) -> np.ndarray:
    """Converts rows of any known shape to `[frames, points, 2 or 3]`. Other shapes raise ValueError."""
    if rows.ndim == 4 and rows.shape[1] == 1:
        rows = rows[:, 0]
    if rows.ndim == 3 and rows.shape[1] and rows.shape[2] in (2, 3, 4):
        return rows[..., :3]
    if rows.ndim == 2 and (length := rows.shape[1]) in _WITH_VISIBILITY:
        body, rest = rows[:, : 4 * _BODY].reshape(len(rows), _BODY, 4), rows[:, 4 * _BODY :]
        return np.concatenate([body[..., :3], rest.reshape(len(rows), rest.shape[1] // 3, 3)], 1)
    if rows.ndim == 2 and length in _FLAT:
        return rows.reshape(len(rows), length // _FLAT[length], _FLAT[length])
    raise ValueError(f"keypoints are [frames, points, 2 or 3], or rows of {_WITH_VISIBILITY[0]}, 258 or 126 values")


def converted_count(count: int) -> int:
    """Returns the number of points after conversion to MediaPipe's Holistic layout, for the layouts that need it.

    These are MediaPipe's body with hands, and its layout with irises. Any other count is returned unchanged.
    """
    return HOLISTIC if count in (_BODY_AND_HANDS, _WITH_IRISES) else count


def as_holistic(points: np.ndarray) -> np.ndarray:
    holistic = np.full((len(points), HOLISTIC, points.shape[2]), np.nan, np.float32)
    before_hands = min(points.shape[1], HOLISTIC) - TWO_HANDS
    holistic[:, :before_hands], holistic[:, -TWO_HANDS:] = points[:, :before_hands], points[:, -TWO_HANDS:]
    return holistic


def keypoint_frames(folder: Path) -> list[Path]:
    """Returns the files, in order, of a folder that has one for each frame. For any other path, the list is empty."""
    files = [file for file in folder.iterdir() if not file.name.startswith(".")] if folder.is_dir() else []
    if openpose := [file for file in files if file.name.lower().endswith("_keypoints.json")]:
        return natsorted(openpose)
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    return natsorted(arrays) if arrays and _is_one_frame(min(arrays)) else []


def _is_one_frame(file: Path) -> bool:
    try:
        shape = open_array(file).shape
    except UserError:
        return False
    return len(shape) == 1 or (len(shape) == 2 and shape[0] in _KNOWN_COUNTS and shape[1] <= 4)


@functools.lru_cache(maxsize=2)
def _read_whole(path: Path, version: object) -> Keypoints:
    """Reads a whole file or folder. The result is cached, because many clips may be spans of the same file."""
    if path.is_file():
        return checked_keypoints(
            path, Keypoints(*read_pose(path)) if path.suffix.lower() == ".pose" else _from_archive(path)
        )
    if not (files := keypoint_frames(path)):
        raise UserError(f"{path} is a folder, and holds neither a .npy file for each frame nor OpenPose's JSON")
    if files[0].suffix.lower() == ".json":
        return checked_keypoints(path, Keypoints(read_openpose(files)))
    rows = [np.array(open_array(file)) for file in files]
    if odd := [file for file, row in zip(files, rows, strict=True) if row.shape != rows[0].shape]:
        raise UserError(f"{odd[0]} has another shape than {files[0].name}")
    return checked_keypoints(path, Keypoints(np.stack(rows)))


def _from_archive(path: Path) -> Keypoints:
    arrays = open_archive(path)
    large = {name.lower(): array for name, array in arrays.items() if array.ndim > 1}
    has_parts = any("hand" in name for name in large)
    named = [name for name in _ARCHIVE_NAMES if name in large and not has_parts]
    if len(large) != 1 and not named:
        held = ", ".join(arrays) or "no numbers"
        raise UserError(f"{path} holds {held}. Save all points as one array, named 'keypoints'")
    fps = float(arrays["fps"].item()) if "fps" in arrays and arrays["fps"].size == 1 else 0
    return Keypoints(large[next(iter(named or large))], fps if 0 < fps <= 1000 else None)


def checked_keypoints(path: Path | str, keypoints: Keypoints) -> Keypoints:
    shape = keypoints.rows.shape
    try:
        if not shape or not shape[0]:
            raise ValueError("it has no frames")
        count = as_points(keypoints.rows[:1]).shape[1]
    except ValueError as error:
        raise UserError(f"{path} has shape {shape}; {error}") from error
    if count > MAX_POINTS:
        raise UserError(f"{path} has {count} points a frame; the limit is {MAX_POINTS}")
    if len(shape) == 3 and shape[0] in _KNOWN_COUNTS and _is_transposed(keypoints.values):
        raise UserError(
            f"{path} has shape {shape}, and looks like [points, frames, values]. "
            "Save it with the frames first, as array.swapaxes(0, 1)"
        )
    return keypoints


def _is_transposed(values: np.ndarray) -> bool:
    """Returns whether the array looks like `[points, frames, values]`.

    The test relies on a point moving less between two frames than its distance from the next point.
    """
    places = values[..., :2].astype(np.float32)
    steps = (np.abs(np.diff(places, axis=axis)).sum(-1) for axis in (0, 1))
    first, second = (moves[np.isfinite(moves) & (moves > 0)] for moves in steps)
    return bool(
        len(first) and len(second) and np.median(second) < np.median(first) / 2 and np.mean(second) < np.mean(first) / 2
    )
