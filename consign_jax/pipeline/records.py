"""A clip as the cache stores it: JPEG frames and mapped keypoints, at the corpus's rate and size."""

from typing import NamedTuple

import msgpack
import numpy as np


class Record(NamedTuple):
    """Its fields are those of a Batch, for one clip."""

    length: int
    frames: list[bytes] | None = None  # JPEG, or else optical flow
    points: np.ndarray | None = None
    joints: np.ndarray | None = None
    features: np.ndarray | None = None

    def to_bytes(self) -> bytes:
        arrays = [None if x is None else x.astype("<f4").tobytes() for x in (self.points, self.joints, self.features)]
        return msgpack.packb([self.length, self.frames, *arrays])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Record":
        length, frames, points, joints, features = msgpack.unpackb(data)

        def array(raw: bytes | None, *axes: int) -> np.ndarray | None:
            return None if raw is None else np.frombuffer(raw, "<f4").reshape(length, -1, *axes)

        return cls(length, frames, array(points, 2), array(joints, 3), array(features))
