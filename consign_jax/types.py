"""Defines the types and constants that the layers of the package share."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

BLANK = 0
# The token that starts and ends a text.
BOUNDARY = 0
# Each of ConSignformer's streams gives one output step for this many frames.
STRIDE = 4
# This many masked frames separate packed clips. That is enough for S3D's widest temporal kernel, and is one whole step.
GAP = 4
# Stored optical flow has this many levels on each side of zero.
FLOW_LEVELS = 127
# In place of a head's name, this asks an encoder for the vectors that its last head classifies.
FEATURES = "encoded"
# This frame rate is assumed for files that state none.
DEFAULT_FPS = 25.0
# Each keypoint layout is identified by its number of points. Any other number means a plain set of points.
HOLISTIC, WHOLEBODY, TWO_HANDS = SKELETON_LAYOUTS = (543, 133, 42)

ProtocolName = Literal["plain", "sclite", "phoenix14", "phoenix14t", "signjoey", "signjoey14"]
ScoreFormat = Literal["lines", "tab", "kaldi", "trn", "bar", "ctm", "stm", "table"]
Precision = Literal["float32", "bfloat16", "float16"]
# This is a NumPy array on the host, and a JAX array on the device.
AnyArray = Any
Variables = dict[str, Any]
# The names of nested Flax modules, from the outermost inwards.
ModulePath = tuple[str, ...]
# Each array's key is its collection, followed by its module's path and its own name.
FlatVariables = dict[tuple[str, ...], AnyArray]


class Planes(NamedTuple):
    """Video frames in JPEG's colour space (YCbCr), with levels from 0 to 255."""

    luma: AnyArray  # [R, T, H, W]
    chroma: AnyArray  # [R, T, 2, h, w] blue and red, at the luma's size or at half of it, rounded up


class Share(NamedTuple):
    """The part of a batch that one host reads."""

    rows: range
    frames: range


class Batch(NamedTuple):
    """A batch of clips that are packed along time. It has R rows of T frames, with up to M clips in a row.

    Positions outside every clip may hold anything. `arrays` has those of the following that the model needs:

    - "frames": `Planes`.
    - "flow": `[R, T, H, W, 2]`, optical flow in uint8, as recordings/flow.py stores it.
    - "points": `[R, T, K, 2]`, keypoints in a frame that spans -1 to 1. A missing point is NaN.
    - "joints": `[R, T, J, 3]`, keypoints that are centred, and scaled alike on all axes. A missing one is NaN.
    - "features": `[R, T, F]`, precomputed features.
    """

    starts: AnyArray  # [R, M] Each clip's first frame, which is a multiple of the model's stride.
    lengths: AnyArray  # [R, M] Each clip's length in frames, also a multiple of the stride. An empty slot has 0.
    arrays: Mapping[str, Any]
    labels: AnyArray = None  # [R, M, L]
    label_lengths: AnyArray = None  # [R, M]
    tokens: AnyArray = None  # [R, M, N] The tokens of each clip's text.
    token_lengths: AnyArray = None  # [R, M]
    speeds: AnyArray = None  # [R, M] How many of a clip's own frames pass for each frame here. The default is 1.
    offsets: AnyArray = None  # [R, M] The frame of its clip at which a window starts. The default is 0.

    @property
    def row_frames(self) -> int:
        first = next(iter(self.arrays.values()))
        return (first.luma if isinstance(first, Planes) else first).shape[1]


class Hypothesis(NamedTuple):
    labels: tuple[int, ...]
    log_probability: float


def steps_for(frames: AnyArray, stride: int = STRIDE) -> AnyArray:
    """Returns the number of output steps of a clip. A last partial step is filled by repeating the last frame."""
    return -(-frames // stride)


def length_discount(length: AnyArray, penalty: AnyArray) -> AnyArray:
    """Returns the length penalty of Wu et al. (2016), by which a hypothesis's log-probability is divided."""
    return ((5 + length) / 6) ** penalty


def best_hypothesis(found: Sequence[Hypothesis], length_penalty: float) -> Hypothesis:
    return max(found, key=lambda one: one.log_probability / length_discount(len(one.labels), length_penalty))


def steps_needed(labels: Sequence[Any]) -> int:
    """Returns the fewest steps in which CTC can emit `labels`. A label that repeats needs a blank in between."""
    return len(labels) + sum(a == b for a, b in pairwise(labels))
