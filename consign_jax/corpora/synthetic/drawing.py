"""Draws a synthetic signer around a frame's keypoints."""

import cv2
import numpy as np

from consign_jax.corpora.synthetic.signer import Colour, Signer

# OpenCV takes coordinates as integers with this many fractional bits.
_SHIFT = 4
_DARK = (30, 30, 50)


def draw_frame(keypoints: np.ndarray, signer: Signer, frame_size: tuple[int, int]) -> np.ndarray:
    """Returns a BGR image of the signer, drawn from one frame's `[133, 3]` keypoints."""
    image = np.empty((frame_size[1], frame_size[0], 3), np.uint8)
    cv2.rectangle(image, (0, 0), frame_size, signer.backdrop, cv2.FILLED)
    points = np.rint(keypoints[:, :2] * 2**_SHIFT).astype(np.int32)
    shoulder_width = signer.size * min(frame_size)

    def line(indices: list[int], colour: Colour, width: float) -> None:
        cv2.polylines(
            image, [points[indices]], False, colour, max(1, round(width * shoulder_width)), cv2.LINE_AA, _SHIFT
        )

    def patch(indices: list[int], colour: Colour) -> None:
        cv2.fillPoly(image, [points[indices]], colour, cv2.LINE_AA, _SHIFT)

    patch([5, 6, 12, 14, 13, 11], signer.shirt)
    radii = (np.array([0.28, 0.38]) * shoulder_width * 2**_SHIFT).astype(int).tolist()
    cv2.ellipse(
        image,
        points[[3, 4]].mean(0).astype(int).tolist(),
        radii,
        0,
        0,
        360,
        signer.skin,
        cv2.FILLED,
        cv2.LINE_AA,
        _SHIFT,
    )
    for first, count in ((59, 6), (65, 6), (71, 12)):
        patch(list(range(first, first + count)), _DARK)
    sleeve = tuple(channel + 25 for channel in signer.shirt)
    for side in (0, 1):
        line([5 + side, 7 + side, 9 + side], sleeve, 0.17)
    for wrist in (91, 112):
        fingers = [[wrist, *range(knuckle, knuckle + 4)] for knuckle in range(wrist + 1, wrist + 21, 4)]
        for colour, width in ((_DARK, 0.1), (signer.skin, 0.05)):
            for finger in fingers:
                line(finger, colour, width)
        patch([wrist, *(finger[1] for finger in fingers)], signer.skin)
    return image
