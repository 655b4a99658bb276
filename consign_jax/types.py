"""The values that pass between layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

BLANK = 0
# The token that starts and ends a text.
BOUNDARY = 0
# Frames per output step, in each of ConSignformer's streams.
STRIDE = 4
# Masked frames between packed clips: enough for S3D's widest temporal kernel, and one whole step.
GAP = 4
# Stored optical flow has this many levels on each side of zero.
FLOW_LEVELS = 127
# In place of a head's name, this asks an encoder for the vectors that its last head classifies.
FEATURES = "encoded"
# For files that state no rate.
DEFAULT_FPS = 25.0
# Keypoint layouts, named by their number of points. Any other number is a plain set of points.
HOLISTIC, WHOLEBODY, TWO_HANDS = SKELETON_LAYOUTS = (543, 133, 42)

ProtocolName = Literal["plain", "sclite", "phoenix14", "phoenix14t", "signjoey", "signjoey14"]
ScoreFormat = Literal["lines", "tab", "kaldi", "trn", "bar", "ctm", "stm", "table"]
Precision = Literal["float32", "bfloat16", "float16"]
# NumPy on the host, JAX on the device.
AnyArray = Any
Variables = dict[str, Any]
# The names of nested Flax modules, from the outermost inwards.
ModulePath = tuple[str, ...]
# Arrays by their collection, followed by their module's path and their own name.
FlatVariables = dict[tuple[str, ...], AnyArray]


class Planes(NamedTuple):
    """Frames in JPEG's colours, as levels from 0 to 255."""

    luma: AnyArray  # [R, T, H, W]
    chroma: AnyArray  # [R, T, 2, h, w] blue and red, at the same size or at half of it, rounded up


class Share(NamedTuple):
    """The part of a batch that one host reads."""

    rows: range
    frames: range


class Batch(NamedTuple):
    """Clips packed along time: R rows of T frames, with up to M clips in a row.

    Inputs that a model does not read are None. Positions outside every clip may hold anything.
    """

    starts: AnyArray  # [R, M] first frame of each clip, a multiple of the model's stride
    lengths: AnyArray  # [R, M] frames, a multiple of that stride; 0 marks an empty slot
    frames: Planes | None = None
    points: AnyArray = None  # [R, T, C, 2] heatmap centres; the frame spans -1 to 1; NaN if missing
    joints: AnyArray = None  # [R, T, J, 3] centred and scaled alike on all axes; NaN if missing
    features: AnyArray = None  # [R, T, F] precomputed
    labels: AnyArray = None  # [R, M, L]
    label_lengths: AnyArray = None  # [R, M]
    tokens: AnyArray = None  # [R, M, N] of the text
    token_lengths: AnyArray = None  # [R, M]
    flow: AnyArray = None  # [R, T, H, W, 2] uint8, as recordings/flow.py stores it
    speeds: AnyArray = None  # [R, M] the clip's own frames for each of these; by default 1
    offsets: AnyArray = None  # [R, M] where in its clip a window starts; by default 0

    @property
    def row_frames(self) -> int:
        inputs = (self.frames and self.frames.luma, self.flow, self.points, self.joints, self.features)
        return next(x.shape[1] for x in inputs if x is not None)


class Hypothesis(NamedTuple):
    labels: tuple[int, ...]
    log_probability: float


def steps_for(frames: AnyArray, stride: int = STRIDE) -> AnyArray:
    """Output steps of a clip. A last partial step is filled by repeating the last frame."""
    return -(-frames // stride)


def length_discount(length: AnyArray, penalty: AnyArray) -> AnyArray:
    """What a hypothesis's log-probability is divided by (Wu et al., 2016)."""
    return ((5 + length) / 6) ** penalty


def best_hypothesis(found: Sequence[Hypothesis], length_penalty: float) -> Hypothesis:
    return max(found, key=lambda one: one.log_probability / length_discount(len(one.labels), length_penalty))


def steps_needed(labels: Sequence[Any]) -> int:
    """The fewest steps in which CTC can emit `labels`: a repeat needs a blank in between."""
    return len(labels) + sum(a == b for a, b in pairwise(labels))
