"""Maps each keypoint layout to the heatmap channels, and to the skeleton from which the 443 features are computed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from consign_jax.types import HOLISTIC, TWO_HANDS, WHOLEBODY, AnyArray

_LOW_DETECTION = 70  # This is a percentage of frames.
_ABSENT = -1
_HOLISTIC_FACE, _HOLISTIC_HANDS = 33, range(501, 543)
_WHOLEBODY_HANDS = range(91, 133)

# The 64 joints are MediaPipe Pose's landmarks 1 to 22, then the left hand, and then the right hand.
_JOINTS = {
    HOLISTIC: [*range(1, 23), *_HOLISTIC_HANDS],
    # Eye corners and mouth corners come from the face, and knuckles from the hands.
    WHOLEBODY: [65, 1, 68, 62, 2, 59, 3, 4, 77, 71, 5, 6, 7, 8, 9, 10, 108, 129, 96, 117, 93, 114, *_WHOLEBODY_HANDS],
    TWO_HANDS: [*[_ABSENT] * 14, 0, 21, 17, 38, 5, 26, 2, 23, *range(42)],
}  # fmt: skip
_SHOULDERS = (10, 11)

# The 79 channels cover the face outline, hands, mouth and upper body. Each is the midpoint of a pair of points.
_MESH_OUTLINE = (127, (132, 58), 150, 400, (397, 288), 454, 63, 107, 334, (168, 6), 4, 2, 33, 133, 362, 263)
_MESH_MOUTH = (61, 37, 267, 291, 314, 84, 78, 13, 308, 14)


def _pairs(points: Iterable[int | tuple[int, int]], offset: int = 0) -> np.ndarray:
    return np.array([np.broadcast_to(point, 2) for point in points]) + offset


_CHANNELS = {
    HOLISTIC: np.concatenate([
        _pairs(_MESH_OUTLINE, _HOLISTIC_FACE),
        _pairs(_HOLISTIC_HANDS),
        _pairs(_MESH_MOUTH, _HOLISTIC_FACE),
        _pairs((0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16)),
    ]),
    WHOLEBODY: _pairs([*range(23, 69, 3), *_WHOLEBODY_HANDS, *range(71, 90, 2), *range(11)]),
}  # fmt: skip


def positions(keypoints: AnyArray) -> AnyArray:
    """Returns the keypoints' x, y and depth as `[T, K, 3]` float32, with NaN for every value that is unknown.

    This function and the next four take NumPy or JAX arrays, because an exported model runs them too.
    """
    xp, values = keypoints.__array_namespace__(), keypoints.astype(np.float32)
    flat, depth = values[..., :2], xp.full_like(values[..., :1], np.nan)
    # Extractors write 0, -1 or -999 for both coordinates of a point that they did not find.
    x, y = flat[..., 0], flat[..., 1]
    missing = ~(xp.isfinite(x) & xp.isfinite(y)) | ((x == y) & (x <= 0) & (x == xp.floor(x)))
    if values.shape[2] == 3 and values.shape[1] == WHOLEBODY:
        missing |= values[..., 2] <= 0
    elif values.shape[2] == 3:
        depth = xp.where(xp.isfinite(values[..., 2:]), values[..., 2:], np.nan)
    return xp.where(missing[..., None], np.nan, xp.concatenate([flat, depth], -1))


def heatmap_points(points: AnyArray) -> AnyArray:
    """Returns `[T, C, 2]` heatmap points: the 79 channels for a whole-body layout, and every point for any other."""
    channels = _CHANNELS.get(points.shape[1])
    return points[..., :2] if channels is None else points[:, channels, :2].mean(2)


def joints(points: AnyArray) -> AnyArray:
    return centred(skeleton_of(points), points.shape[1])


def skeleton_of(points: AnyArray) -> AnyArray:
    """Returns the `[T, 64, 3]` skeleton for a known layout, and every point for any other."""
    xp, index = points.__array_namespace__(), _JOINTS.get(points.shape[1])
    return points if index is None else xp.where(np.equal(index, _ABSENT)[:, None], np.nan, points[:, np.array(index)])


def centred(skeleton: AnyArray, layout: int | None) -> AnyArray:
    """Moves the origin to between the shoulders, and makes their distance the unit. Without shoulders, nothing changes.

    The shoulders alone set the origin and the unit, so a part of the result can be centred again.
    """
    if layout not in _JOINTS:
        return skeleton
    xp = skeleton.__array_namespace__()
    shoulders = skeleton[:, np.array(_SHOULDERS), :2]
    # A clip with no shoulders gets a pair that changes nothing.
    shoulders = xp.where(
        xp.isfinite(shoulders).all((1, 2)).any(), shoulders, np.array([[-0.5, 0], [0.5, 0]], np.float32)
    )
    width = xp.nanmedian(xp.linalg.norm(shoulders[:, 0] - shoulders[:, 1], axis=-1))
    origin = xp.pad(xp.nanmedian(shoulders.mean(1), axis=0), (0, 1))
    # The shoulders end up about half a frame's height apart, so augmentation has the same scale in clips with and
    # without shoulders.
    return (skeleton - origin) / xp.maximum(width, 0.05)


def hands_of(skeleton: np.ndarray, layout: int | None) -> np.ndarray | None:
    """Returns the two hands as `[T, 2, 21, 3]`, or None for a plain set of points."""
    return skeleton[:, -TWO_HANDS:].reshape(len(skeleton), 2, -1, 3) if layout in _JOINTS else None


def detected_frames(mapped_joints: np.ndarray | None, layout: int | None) -> dict[str, int]:
    """Returns, for each part of the signer, the number of frames in which it was found."""
    if mapped_joints is None:
        return {}
    found = np.isfinite(mapped_joints[..., 0])
    if layout not in _JOINTS:
        return {"points": int(found.any(1).sum())}
    parts = {"left_hand": found[:, 22:43], "right_hand": found[:, 43:], "any_hand": found[:, 22:]}
    if layout != TWO_HANDS:
        parts["body"] = found[:, _SHOULDERS]
    return {name: int(part.any(1).sum()) for name, part in parts.items()}


def detection_rates(clips: Sequence[tuple[int, Mapping[str, int]]]) -> dict[str, float]:
    """Returns the percentage of frames in which each part was found, given each clip's length and `detected_frames`."""
    totals: Counter[str] = Counter()
    for _, detected in clips:
        totals.update(detected)
    frames = sum(length for length, _ in clips)
    return {name: round(100 * count / frames, 1) for name, count in totals.items()}


def detection_summary(rates: Mapping[str, float]) -> str:
    found = ", ".join(f"{part.replace('_', ' ')} {rate:g}%" for part, rate in rates.items())
    return f"keypoints found, of all frames: {found}"


def shows_nobody(detected: Mapping[str, int]) -> bool:
    """Returns whether a clip's `detected_frames` show no hand in any frame, or no point for a plain set of points."""
    return detected.get("any_hand", detected.get("points")) == 0


def low_detection(rates: Mapping[str, float]) -> list[str]:
    """Returns a warning for each part that is found too rarely. One hand may be out of sight, so it is not judged."""
    return [
        f"low keypoint detection rate: {name.replace('_', ' ')} found in {rate:g}% of frames"
        for name, rate in rates.items()
        if rate < _LOW_DETECTION and name not in ("left_hand", "right_hand")
    ]
