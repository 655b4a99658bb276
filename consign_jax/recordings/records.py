"""Defines a clip as the cache stores it: JPEG frames and mapped keypoints, at the corpus's rate and size."""

import hashlib
from typing import NamedTuple

import msgpack
import numpy as np


class Record(NamedTuple):
    """Holds the data of one clip. The fields before `motion` correspond to those of a Batch."""

    length: int
    frames: list[bytes] | None = None  # These are JPEG images, or else encoded optical flow.
    points: np.ndarray | None = None
    joints: np.ndarray | None = None
    features: np.ndarray | None = None
    motion: np.ndarray | None = None  # This is each frame's motion, as recordings/motion.py measures it.

    def to_bytes(self) -> bytes:
        return msgpack.packb(self._fields_as_bytes())

    def digest(self) -> str:
        """Returns a digest of the fields that a network reads, which are all except `motion`."""
        return hashlib.sha256(msgpack.packb(self._fields_as_bytes()[:-1])).hexdigest()[:32]

    def _fields_as_bytes(self) -> list[object]:
        arrays = (self.points, self.joints, self.features, self.motion)
        return [self.length, self.frames, *(None if x is None else x.astype("<f4").tobytes() for x in arrays)]

    @classmethod
    def from_bytes(cls, data: bytes) -> "Record":
        length, frames, points, joints, features, motion = msgpack.unpackb(data)

        def array(raw: bytes | None, *axes: int) -> np.ndarray | None:
            return None if raw is None else np.frombuffer(raw, "<f4").reshape(length, -1, *axes)

        return cls(
            length, frames, array(points, 2), array(joints, 3), array(features), motion and np.frombuffer(motion, "<f4")
        )
