"""Encodes and decodes frames as the cache stores them: as JPEG, with chroma at half the height and width."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import av
import cv2
import numpy as np

_SETTINGS = (cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420)


def encode_frame(bgr: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", bgr, _SETTINGS)[1].tobytes()


def decode_frame(data: bytes) -> np.ndarray:
    rgb = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert rgb is not None
    return rgb


def decode_planes(frames: Iterable[bytes]) -> Iterator[list[np.ndarray]]:
    """Yields each frame's luma plane and two chroma planes.

    They take half as many bytes as RGB, and the conversion to RGB is left to the device.
    """
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.thread_count = 1
    for data in frames:
        [frame] = decoder.decode(av.Packet(data))
        planes: Sequence[Any] = frame.planes
        yield [np.ndarray((p.height, p.width), np.uint8, p, strides=(p.line_size, 1)) for p in planes]
