"""Defines an invented sign language, and signers who perform it as COCO-WholeBody keypoints."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from consign_jax.types import WHOLEBODY

FPS = 25
# A posture has a row for the left hand and one for the right, with x, y, direction and the curl of five fingers.
# Lengths are in shoulder widths from the neck, with y pointing down.
_REST = np.array([[0.45, 1.25, -1.9, *[0.4] * 5], [-0.45, 1.25, -1.2, *[0.4] * 5]])
_SIGN_FRAMES, _TRANSITION_FRAMES = 8, 4
_FINGER_ANGLES = np.array([-0.95, -0.35, 0.0, 0.3, 0.6])
_FINGER_LENGTHS = np.array([0.06, 0.08, 0.09, 0.08, 0.065])

Colour = tuple[int, ...]


@dataclass(frozen=True)
class Signer:
    skin: Colour
    shirt: Colour
    backdrop: Colour
    size: float  # This is the shoulder width, as a share of the frame's shorter side.
    neck: tuple[float, float]  # The neck's position is in shares of the frame's width and height.
    speed: float
    reach: float

    @classmethod
    def named(cls, name: str) -> "Signer":
        random = seeded("signer", name)
        tone = random.uniform(0.55, 1.0)
        return cls(
            skin=tuple(int(tone * channel) for channel in (170, 200, 250)),
            shirt=tuple(random.integers(10, 85, 3).tolist()),
            backdrop=tuple((random.integers(-25, 25, 3) + np.array([170, 140, 90])).tolist()),
            size=random.uniform(0.33, 0.39),
            neck=(random.uniform(0.46, 0.54), random.uniform(0.40, 0.46)),
            speed=random.uniform(0.8, 1.2),
            reach=random.uniform(0.9, 1.1),
        )


def seeded(*names: str) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()) for name in names])


def sign_postures(gloss: str) -> np.ndarray:
    """Returns the first, middle and last posture of a sign. They depend only on its gloss."""
    random = seeded("sign", gloss)
    postures = np.tile(_REST, (3, 1, 1))
    place = random.uniform((-0.7, -0.3), (0.0, 0.7))
    heading = random.uniform(0, 2 * np.pi) + np.array([np.pi, random.choice([-1.5, 1.5]), 0])
    postures[:, 1, :2] = place + 0.3 * np.stack([np.cos(heading), np.sin(heading)], -1) * [[1], [0.5], [1]]
    postures[:, 1, 2] = -np.pi / 2 + random.uniform(-1.2, 1.2) + random.uniform(-0.5, 0.5) * np.arange(-1, 2)
    postures[:, 1, 3:] = random.integers(0, 2, 5)
    if random.random() < 0.5:
        postures[:, 0] = postures[:, 1] * [-1, 1, -1, 1, 1, 1, 1, 1] + [0, 0, -np.pi, 0, 0, 0, 0, 0]
    return postures


def perform(
    glosses: Sequence[str],
    signer: Signer,
    frame_size: tuple[int, int],
    random: np.random.Generator,
    frames: int | None = None,
) -> np.ndarray:
    """Returns the keypoints of a signer who performs the glosses, as `[frames, 133, 3]` in pixels.

    One smooth curve runs through all the signs, so each sign is shaped by its neighbours.
    """
    postures = np.concatenate([_REST[None], *map(sign_postures, glosses), _REST[None]])
    postures[..., :2] *= signer.reach
    postures += random.normal(0, [0.04, 0.04, 0.1, *[0.08] * 5], postures.shape)
    gaps = np.array([_TRANSITION_FRAMES, _SIGN_FRAMES / 2, _SIGN_FRAMES / 2] * len(glosses) + [_TRANSITION_FRAMES])
    times = np.cumsum([0, *(gaps * random.uniform(0.8, 1.2, len(gaps)) / signer.speed)])
    hands = PchipInterpolator(times, postures)(np.linspace(0, times[-1], frames or round(times[-1])))

    points = _skeleton(hands) * signer.size * min(frame_size) + np.multiply(signer.neck, frame_size)
    points += random.normal(0, 0.002 * min(frame_size), points.shape)
    return np.concatenate([points, np.ones_like(points[..., :1])], -1).astype(np.float32)


def _skeleton(hands: np.ndarray) -> np.ndarray:
    points = np.zeros((len(hands), WHOLEBODY, 2))
    points[:, :5] = [(0, -0.5), (0.11, -0.63), (-0.11, -0.63), (0.28, -0.55), (-0.28, -0.55)]
    points[:, 23:91] = _face()
    for side, outwards in enumerate((1, -1)):
        shoulder, wrist = np.array([0.5 * outwards, 0]), hands[:, side, :2]
        points[:, 5 + side], points[:, 9 + side] = shoulder, wrist
        points[:, 7 + side] = 0.7 * np.array([0.8 * outwards, 0.75]) + 0.3 * wrist
        for first, depth in ((11, 1.4), (13, 2.3), (15, 3.2)):
            points[:, first + side] = (0.35 * outwards, depth)
        points[:, 17 + 3 * side : 20 + 3 * side] = (0.35 * outwards, 3.3)
        points[:, 91 + 21 * side : 112 + 21 * side] = wrist[:, None] + _hand(hands[:, side], outwards)
    return points


def _hand(hand: np.ndarray, outwards: int) -> np.ndarray:
    """Returns a hand's 21 points, relative to the wrist. A curled finger folds back towards the palm."""
    angles = hand[:, 2, None] + outwards * _FINGER_ANGLES
    reach = 0.18 + _FINGER_LENGTHS[:, None] * np.arange(4) * (1 - 1.25 * hand[:, 3:, None])
    fingers = reach[..., None] * np.stack([np.cos(angles), np.sin(angles)], -1)[:, :, None]
    return np.concatenate([np.zeros((len(hand), 1, 2)), fingers.reshape(-1, 20, 2)], 1)


def _face() -> np.ndarray:
    """Returns the face's 68 points. The jaw, brows, nose, eyes and lips are arcs of ellipses."""

    def arc(x: float, y: float, radii: tuple[float, float], start: float, stop: float, count: int) -> np.ndarray:
        angles = np.pi * np.linspace(start, stop, count)
        return np.stack([x + radii[0] * np.cos(angles), y + radii[1] * np.sin(angles)], -1)

    return np.concatenate([
        arc(0, -0.55, (0.28, 0.36), 1, 0, 17),
        *(arc(x, -0.68, (0.07, 0.03), 1, 2, 5) for x in (-0.11, 0.11)),
        arc(0, -0.55, (0, 0.07), -0.5, 0.5, 4),
        arc(0, -0.47, (0.05, 0.02), 1, 0, 5),
        *(arc(x, -0.63, (0.05, 0.025), 1, 8 / 3, 6) for x in (-0.11, 0.11)),
        arc(0, -0.35, (0.1, 0.04), 1, 17 / 6, 12),
        arc(0, -0.35, (0.07, 0.015), 1, 11 / 4, 8),
    ])  # fmt: skip
