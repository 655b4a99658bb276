"""Says which points of a layout belong to which part of the signer, and which point is each one's mirror image."""

from typing import NamedTuple

import numpy as np

from consign_jax.types import HOLISTIC, SKELETON_LAYOUTS, TWO_HANDS, WHOLEBODY

Bones = tuple[tuple[int, int], ...]

HAND_POINTS = 21
# Each finger runs from the wrist, which is point 0, through four points to its tip.
HAND_BONES: Bones = tuple((0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, HAND_POINTS))
# The body's points are the nose, and then the left and right eye, ear, shoulder, elbow and wrist.
BODY_BONES: Bones = ((0, 1), (0, 2), (1, 3), (2, 4), (0, 5), (0, 6), (5, 6), (5, 7), (6, 8), (7, 9), (8, 10))
SHOULDERS = (5, 6)
# The lips have an outer ring of six points and an inner ring of four.
LIP_BONES: Bones = (
    *((i, (i + 1) % 6) for i in range(6)),
    *((6 + i, 6 + (i + 1) % 4) for i in range(4)),
    (0, 6),
    (3, 8),
)
# The face has six points on its outline, three on the brows, three on the nose and four at the eyes' corners.
FACE_BONES: Bones = (
    *((i, i + 1) for i in range(15) if i not in (5, 8, 11)),
    (0, 12),
    (5, 15),
    (7, 9),
    (6, 12),
    (8, 15),
)

_OTHER_HAND = np.roll(np.arange(TWO_HANDS), HAND_POINTS)
# The face's points are not quite symmetric, so some take the nearest point to their mirror image.
_MIRRORED_FACE = (5, 4, 3, 2, 1, 0, 8, 7, 6, 9, 10, 11, 15, 14, 13, 12)
_MIRRORED_LIPS = (3, 2, 1, 0, 5, 4, 8, 7, 6, 9)
_MIRRORED_BODY = (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9)
# The first 22 joints are three points of each eye, and then pairs of a left and a right point.
_MIRRORED_JOINTS = (3, 4, 5, 0, 1, 2, *(joint ^ 1 for joint in range(6, 22)))


class PointOrder(NamedTuple):
    """Describes one of the arrays that recordings/layouts.py makes of a known layout."""

    hands: slice  # the left hand's points, and then the right hand's
    mirrored: np.ndarray  # the number of the point that takes each point's place in a mirror


FACE, _HANDS, LIPS, BODY = slice(0, 16), slice(16, 58), slice(58, 68), slice(68, 79)
_MIRRORED_PARTS = ((FACE, _MIRRORED_FACE), (_HANDS, _OTHER_HAND), (LIPS, _MIRRORED_LIPS), (BODY, _MIRRORED_BODY))
_WHOLE_BODY = PointOrder(_HANDS, np.concatenate([np.add(order, part.start) for part, order in _MIRRORED_PARTS]))
_ONLY_HANDS = PointOrder(slice(0, TWO_HANDS), _OTHER_HAND)
_JOINTS = PointOrder(slice(22, 64), np.concatenate([_MIRRORED_JOINTS, _OTHER_HAND + 22]))


def order_of_points(layout: int | None) -> PointOrder | None:
    """Returns the order of a batch's `points`, or None for a plain set of points, whose meaning is unknown."""
    return {HOLISTIC: _WHOLE_BODY, WHOLEBODY: _WHOLE_BODY, TWO_HANDS: _ONLY_HANDS}.get(layout or 0)


def order_of_joints(layout: int | None) -> PointOrder | None:
    return _JOINTS if layout in SKELETON_LAYOUTS else None
