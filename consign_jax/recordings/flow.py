"""Computes optical flow, and encodes it as the cache stores it.

Each value is the signed square root of a displacement per frame, rounded to a byte. Displacements are measured on a
frame that spans -1 to 1. This keeps small motions precise and stillness at exactly zero. The bytes are stored as PNG,
which is lossless.
"""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from consign_jax.config import FlowMethod
from consign_jax.types import FLOW_LEVELS

_DIS_PRESETS = {"dis_fast": cv2.DISOPTICAL_FLOW_PRESET_FAST, "dis_medium": cv2.DISOPTICAL_FLOW_PRESET_MEDIUM}
# DIS fails on narrow images, so frames are made square, and no smaller than this.
_SMALLEST_SIDE = 64


def encoded_flow(frames: Iterable[tuple[int, np.ndarray]], method: FlowMethod) -> Iterator[bytes]:
    """Yields the encoded motion from each BGR frame to the next.

    The last frame repeats the motion of the one before it, and a lone frame has zero motion. Each frame comes with its
    number in the source. If a higher frame rate repeats a frame, its motion is divided among the repeats.
    """
    held, number, repeats, encoded = None, -1, 0, None
    for next_number, frame in frames:
        if next_number != number:
            side = 2 * stored_side(frame.shape[:2])
            grey = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (side, side))
            if held is not None:
                encoded = _encode(_estimate(held, grey, method) / repeats)
                yield from [encoded] * repeats
            held, number, repeats = grey, next_number, 0
        repeats += 1
    if held is not None:
        yield from [encoded or _encode(np.zeros((*held.shape, 2), np.float32))] * repeats


def stored_side(frame_size: tuple[int, ...]) -> int:
    return max(_SMALLEST_SIDE // 2, round(math.sqrt(math.prod(frame_size)) / 2))


def decode_flow(data: bytes) -> np.ndarray:
    """Returns the stored flow as `[H, W, 2]` bytes, with x and y on the last axis."""
    planes = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert planes is not None
    return np.stack(np.split(planes, 2), -1)


def _estimate(first: np.ndarray, second: np.ndarray, method: FlowMethod) -> np.ndarray:
    if method == "farneback":
        return cv2.calcOpticalFlowFarneback(first, second, None, 0.5, 3, 15, 3, 5, 1.2, 0)
    return cv2.DISOpticalFlow.create(_DIS_PRESETS[method]).calc(first, second, None)  # type: ignore[call-overload]


def _encode(pixels: np.ndarray) -> bytes:
    """Encodes a flow field as a PNG at half its size, because none of the methods resolves finer motion."""
    half = len(pixels) // 2
    motion = cv2.resize(pixels, (half, half), interpolation=cv2.INTER_AREA).clip(-half, half) / half
    levels = np.rint(FLOW_LEVELS * np.sign(motion) * np.sqrt(np.abs(motion))) + FLOW_LEVELS
    return cv2.imencode(".png", np.concatenate([levels[..., 0], levels[..., 1]]).astype(np.uint8))[1].tobytes()
