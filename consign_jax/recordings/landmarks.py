"""Extracts keypoints from images with MediaPipe Holistic, which runs on this machine and sends nothing."""

import importlib.metadata
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from consign_jax.config import DataConfig
from consign_jax.errors import UserError, missing_extra, option
from consign_jax.files.downloads import Download
from consign_jax.files.locations import cache_folder
from consign_jax.types import HOLISTIC

# Later releases report usage to Google.
MEDIAPIPE_VERSION = "0.10.33"
EXTRACTOR = f"mediapipe-holistic-{MEDIAPIPE_VERSION}"
BUNDLE = Download(
    "holistic_landmarker.task",
    "https://storage.googleapis.com/mediapipe-models/holistic_landmarker/holistic_landmarker/float16/1/holistic_landmarker.task",
    "e2dab61191e2dcd0a15f943d8e3ed1dce13c82dfa597b9dd39f562975a50c3f8",
)
_PARTS = (("pose", 0, 33), ("face", 33, 468), ("left_hand", 501, 21), ("right_hand", 522, 21))


def load_bundle(data: DataConfig) -> bytes:
    try:
        version = importlib.metadata.version("mediapipe")
    except importlib.metadata.PackageNotFoundError as error:
        raise missing_extra("pose", "Extracting keypoints") from error
    if version != MEDIAPIPE_VERSION:
        raise UserError(f"Keypoints need mediapipe=={MEDIAPIPE_VERSION}, not {version}: later ones report usage.")
    setting = option("landmarker")
    path = Path(data.landmarker).expanduser() if data.landmarker else BUNDLE.fetch(cache_folder(data.cache), setting)
    if not path.is_file():
        raise UserError(f"The MediaPipe Holistic bundle {path} does not exist.")
    bundle = path.read_bytes()
    try:
        Landmarker(bundle).close()
    except OSError as error:
        raise UserError(f"MediaPipe cannot load ({error}). On Debian: apt install libegl1 libgles2.") from error
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{path} is not a MediaPipe Holistic bundle.") from error
    return bundle


class Landmarker:
    """Finds the keypoints in each BGR frame. It tracks from frame to frame, so each recording needs a new one."""

    def __init__(self, bundle: bytes) -> None:
        from mediapipe.tasks.python import BaseOptions, vision

        options = vision.HolisticLandmarkerOptions(BaseOptions(model_asset_buffer=bundle), vision.RunningMode.VIDEO)
        self._task = vision.HolisticLandmarker.create_from_options(options)
        self._milliseconds = -1
        self._size: tuple[int, int] | None = None

    def __call__(self, time: float, frame: np.ndarray) -> np.ndarray:
        from mediapipe import Image, ImageFormat

        # MediaPipe fails permanently if the frame size changes, so every frame gets the size of the first.
        self._size = self._size or (frame.shape[1], frame.shape[0])
        self._milliseconds = max(self._milliseconds + 1, round(1000 * time))
        image = Image(ImageFormat.SRGB, cv2.cvtColor(cv2.resize(frame, self._size), cv2.COLOR_BGR2RGB))
        return _as_row(self._task.detect_for_video(image, self._milliseconds), self._size)

    def close(self) -> None:
        self._task.close()


def _as_row(result: Any, size: tuple[int, int]) -> np.ndarray:
    """Returns MediaPipe's result as one row of points in pixels. MediaPipe measures depth in frame widths."""
    row = np.full((HOLISTIC, 3), np.nan, np.float32)
    for part, first, count in _PARTS:
        if found := getattr(result, f"{part}_landmarks"):
            row[first : first + count] = [(point.x, point.y, point.z) for point in found[:count]]
    return row * np.array([*size, size[0]], np.float32)
