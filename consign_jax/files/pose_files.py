"""Reads keypoints in the formats of other tools: `.pose` files and OpenPose's folders."""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from consign_jax.errors import UserError, missing_extra
from consign_jax.types import HOLISTIC, WHOLEBODY

# For each size of OpenPose's body model, these list its points in the order of COCO-WholeBody's body and feet.
_COCO_BODY = [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11]
_OPENPOSE_BODIES = {25: [*_COCO_BODY, *range(19, 25)], 18: [0, 15, 14, 17, 16, 5, 2, 6, 3, 7, 4, 11, 8, 12, 9, 13, 10]}
_OPENPOSE_PARTS = (("face", 23, 68), ("hand_left", 91, 21), ("hand_right", 112, 21))
_HEAD_AND_SHOULDERS = 7

# These are the names that .pose files give to Holistic's points, in Holistic's order.
_BODY_PAIRS = ("SHOULDER", "ELBOW", "WRIST", "PINKY", "INDEX", "THUMB", "HIP", "KNEE", "ANKLE", "HEEL", "FOOT_INDEX")
_BODY = [
    "NOSE",
    *(f"{side}_EYE{part}" for side in ("LEFT", "RIGHT") for part in ("_INNER", "", "_OUTER")),
    *("LEFT_EAR", "RIGHT_EAR", "MOUTH_LEFT", "MOUTH_RIGHT"),
    *(f"{side}_{joint}" for joint in _BODY_PAIRS for side in ("LEFT", "RIGHT")),
]
_FINGERS = ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY")
_HAND = [
    *("WRIST", "THUMB_CMC", "THUMB_MCP", "THUMB_IP", "THUMB_TIP"),
    *(f"{finger}_{joint}" for finger in _FINGERS for joint in ("MCP", "PIP", "DIP", "TIP")),
]
_PARTS = {"POSE": _BODY, "FACE": list(map(str, range(468))), "LEFT_HAND": _HAND, "RIGHT_HAND": _HAND}
_NAMES = [(f"{part}_LANDMARKS", name) for part, names in _PARTS.items() for name in names]
_HOLISTIC_PLACES = {name: place for place, name in enumerate(_NAMES)}
# pose-format keeps the last header that it read in a global.
_POSE_READER = threading.Lock()


def read_pose(path: Path) -> tuple[np.ndarray, float | None, tuple[int, int] | None]:
    """Returns the first person's points in a `.pose` file, with the file's frame rate and frame size.

    MediaPipe's points are put in their places in the Holistic layout. Any other points are returned as a plain set.
    """
    try:
        from pose_format import Pose
    except ImportError as error:
        raise missing_extra("pose", f"Reading {path}") from error
    try:
        with _POSE_READER:
            pose = Pose.read(path.read_bytes())
        points = np.ma.filled(pose.body.data[:, 0, :, :3].astype(np.float32), np.nan)
    except Exception as error:  # The library trusts what it reads, and fails in many ways.
        raise UserError(f"{path} cannot be read as a .pose file ({type(error).__name__})") from error
    size = (int(pose.header.dimensions.width), int(pose.header.dimensions.height))
    if any(component.name == "POSE_LANDMARKS" for component in pose.header.components):
        points = _as_holistic(points, pose.header.components, size[0])
    return points, float(pose.body.fps) if pose.body.fps > 0 else None, size if min(size) > 0 else None


def _as_holistic(points: np.ndarray, components: list[Any], width: int) -> np.ndarray:
    names = [(component.name, point) for component in components for point in component.points]
    holistic = np.full((len(points), HOLISTIC, 3), np.nan, np.float32)
    for index, name in enumerate(names):
        if name in _HOLISTIC_PLACES:
            holistic[:, _HOLISTIC_PLACES[name], : points.shape[2]] = points[:, index]
    # These files keep MediaPipe's depth, in frame widths. Where a tool has rescaled it, its unit is unknown.
    depth = holistic[..., 2][np.isfinite(holistic[..., 2])]
    holistic[..., 2] *= width if len(depth) and np.median(np.abs(depth)) < 2 else np.nan
    return holistic


def read_openpose(files: Sequence[Path]) -> np.ndarray:
    """Returns one person's keypoints in the COCO-WholeBody layout.

    OpenPose lists people in any order, so the person who is detected most clearly at first is followed by position.
    """
    frames = [_people(file) for file in files]
    rows = np.zeros((len(files), WHOLEBODY, 3), np.float32)
    ours, others = None, list[np.ndarray]()
    for row, people in zip(rows, frames, strict=True):
        if not people:
            continue
        places = list(map(_place, people))
        if ours is None:
            chosen = int(np.argmax([person[:, 2].sum() for person in people]))
        else:
            chosen = int(np.argmin(np.linalg.norm(np.subtract(places, ours), axis=-1)))
            if any(np.linalg.norm(places[chosen] - other) < np.linalg.norm(places[chosen] - ours) for other in others):
                continue
        row[:], ours = people[chosen], places.pop(chosen)
        others = places or others
    return rows


def _people(file: Path) -> list[np.ndarray]:
    """Returns the people in one frame's file whose head or shoulders were found."""
    try:
        people = list(map(_as_wholebody, json.loads(file.read_bytes())["people"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{file} cannot be read as OpenPose's JSON") from error
    return [person for person in people if (person[:_HEAD_AND_SHOULDERS, 2] > 0).any()]


def _as_wholebody(person: dict[str, Any]) -> np.ndarray:
    def points(part: str) -> np.ndarray:
        values = person.get(f"{part}_keypoints_2d", person.get(f"{part}_keypoints", ()))
        return np.array(values, np.float32).reshape(-1, 3)

    row, body = np.zeros((WHOLEBODY, 3), np.float32), points("pose")
    order = _OPENPOSE_BODIES[len(body)]
    row[: len(order)] = body[order]
    for part, first, count in _OPENPOSE_PARTS:
        found = points(part)[:count]
        row[first : first + len(found)] = found
    return row


def _place(person: np.ndarray) -> np.ndarray:
    upper = person[:_HEAD_AND_SHOULDERS]
    return np.median(upper[upper[:, 2] > 0, :2], axis=0)
