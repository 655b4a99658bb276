"""Keypoint files."""

from pathlib import Path

import numpy as np

from consign_jax.errors import UserError

MAX_POINTS = 2048


def open_keypoints(path: Path) -> np.ndarray:
    """`[frames, points, 2 or 3]`, memory-mapped: only the frames that are used get read."""
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    try:
        keypoints = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise UserError(f"{path} cannot be read as a .npy array of numbers ({error})") from error
    if keypoints.ndim != 3 or keypoints.shape[2] not in (2, 3) or not keypoints.size:
        raise UserError(f"{path} has shape {keypoints.shape}; keypoints are [frames, points, 2 or 3]")
    if keypoints.dtype.kind not in "fiu":
        raise UserError(f"{path} holds {keypoints.dtype}; keypoints are numbers")
    if keypoints.shape[1] > MAX_POINTS:
        raise UserError(f"{path} has {keypoints.shape[1]} points a frame; the limit is {MAX_POINTS}")
    return keypoints
