"""The values that pass between layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

BLANK = 0
# Frames per output step, in every stream.
STRIDE = 4
# Masked frames between packed clips: enough for S3D's widest temporal kernel, and one whole step.
GAP = 4
# For files that state no rate.
DEFAULT_FPS = 25.0
# Keypoint layouts, named by their number of points. Any other number is a plain set of points.
HOLISTIC, WHOLEBODY, TWO_HANDS = SKELETON_LAYOUTS = (543, 133, 42)

ProtocolName = Literal["plain", "sclite", "phoenix14", "phoenix14t", "signjoey", "signjoey14"]
# NumPy on the host, JAX on the device.
AnyArray = Any
Variables = dict[str, Any]


class Batch(NamedTuple):
    """Clips packed along time: R rows of T frames, with up to M clips in a row.

    Inputs that a model does not read are None. Positions outside every clip may hold anything.
    """

    starts: AnyArray  # [R, M] first frame of each clip, a multiple of STRIDE
    lengths: AnyArray  # [R, M] frames, a multiple of STRIDE; 0 marks an empty slot
    frames: AnyArray = None  # [R, T, H, W, 3] uint8 RGB
    points: AnyArray = None  # [R, T, C, 2] heatmap centres; the frame spans -1 to 1; NaN if missing
    joints: AnyArray = None  # [R, T, J, 3] centred and scaled alike on all axes; NaN if missing
    features: AnyArray = None  # [R, T, F] precomputed
    labels: AnyArray = None  # [R, M, L]
    label_lengths: AnyArray = None  # [R, M]

    @property
    def row_frames(self) -> int:
        return next(x.shape[1] for x in (self.frames, self.points, self.joints, self.features) if x is not None)


class Hypothesis(NamedTuple):
    labels: tuple[int, ...]
    log_probability: float


def steps_for(frames: AnyArray) -> AnyArray:
    """Output steps of a clip. A last partial step is filled by repeating the last frame."""
    return -(-frames // STRIDE)


def steps_needed(labels: Sequence[Any]) -> int:
    """The fewest steps in which CTC can emit `labels`: a repeat needs a blank in between."""
    return len(labels) + sum(a == b for a, b in pairwise(labels))
