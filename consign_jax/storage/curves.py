"""Reads a stage's curves back from its TensorBoard event files."""

import struct
from collections import defaultdict
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """Returns each curve's values by name and step.

    Where a resumed run repeats the steps of a run that was killed, its values replace the earlier ones.
    """
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for file in sorted(folder.glob("events.*")):
        data, at = file.read_bytes(), 0
        # A record holds its length, a checksum, the event and another checksum. If the run was killed, the last record
        # may be incomplete.
        while at + 12 <= len(data) and (end := at + 12 + struct.unpack_from("<Q", data, at)[0]) <= len(data):
            try:
                event = Event.FromString(data[at + 12 : end])
            except DecodeError:
                break
            for value in event.summary.value:
                curves[value.tag][event.step] = value.simple_value
            at = end + 4
    return {name: dict(sorted(points.items())) for name, points in curves.items()}
