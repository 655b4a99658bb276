"""Keypoints from video, by MediaPipe Holistic. It runs on this machine and sends nothing."""

import functools
import importlib.metadata
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import filelock
import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.errors import UserError, missing_extra
from consign_jax.files import video
from consign_jax.files.atomic import atomic_path
from consign_jax.files.downloads import Download, file_digest
from consign_jax.files.locations import cache_folder, cache_key, file_state
from consign_jax.pipeline.timing import check_has_frames
from consign_jax.pipeline.workers import attempt_each, worker_count
from consign_jax.progress import log, native_log_hidden
from consign_jax.types import DEFAULT_FPS, HOLISTIC

# Later releases report usage to Google.
MEDIAPIPE_VERSION = "0.10.33"
EXTRACTOR = f"mediapipe-holistic-{MEDIAPIPE_VERSION}"
BUNDLE = Download(
    "holistic_landmarker.task",
    "https://storage.googleapis.com/mediapipe-models/holistic_landmarker/holistic_landmarker/float16/1/holistic_landmarker.task",
    "e2dab61191e2dcd0a15f943d8e3ed1dce13c82dfa597b9dd39f562975a50c3f8",
)
# Measured on one core of a server; it only feeds the estimate.
_FRAMES_PER_SECOND = 18
_LONG_SECONDS = 600
_PARTS = (("pose", 0, 33), ("face", 33, 468), ("left_hand", 501, 21), ("right_hand", 522, 21))
_ALTERNATIVES = (
    "Instead, give keypoints that exist, such as TwoStream's pickle (--config.data.keypoints=PATH), "
    "or train on RGB only (--config.model.streams=rgb --config.stages.pretrain.epochs=0)."
)

Failures = dict[Clip, UserError]


def with_landmarks(corpus: Corpus, data: DataConfig, cache: Path | None = None) -> Corpus:
    """Gives each clip keypoints from its video, kept in the cache under the video's state and the bundle's hash."""
    bundle = Path(data.landmarker).expanduser() if data.landmarker else None
    if bundle and not bundle.is_file():
        raise UserError(f"There is no landmarker file {bundle}.")
    name = cache_key([EXTRACTOR, file_digest(bundle) if bundle else BUNDLE.sha256])
    folder = (cache or cache_folder(data.cache)) / "landmarks" / name

    def target(clip: Clip) -> Path | None:
        return clip.video and folder / f"{cache_key([file_state(clip.video), clip.span, _rate(clip, data)])}.npy"

    corpus = replace(corpus, clips=tuple(replace(clip, keypoints=target(clip)) for clip in corpus.clips))
    frames, unreadable = _count_frames(corpus.clips, data)
    if frames or unreadable:
        # What is already known to be wrong is reported before hours are spent.
        corpus.with_failures(unreadable).raise_problems()
        corpus.with_failures(_extract(frames, data, _ALTERNATIVES)).raise_problems()
    return corpus


def extract_landmarks(clips: Sequence[Clip], data: DataConfig) -> Failures:
    """Writes each clip's `keypoints` file, unless it exists."""
    frames, unreadable = _count_frames(clips, data)
    return unreadable | (_extract(frames, data) if frames else {})


def _count_frames(clips: Sequence[Clip], data: DataConfig) -> tuple[dict[Clip, int], Failures]:
    """Of the clips that still lack their keypoints."""
    missing = [clip for clip in clips if clip.keypoints and not clip.keypoints.exists()]
    return attempt_each(lambda clip: _frame_count(clip, data), missing, "count frames", data.workers)


def _extract(frames: dict[Clip, int], data: DataConfig, alternatives: str = "") -> Failures:
    total, workers = sum(frames.values()), min(len(frames), worker_count(data.workers))
    seconds = total / _FRAMES_PER_SECOND / workers
    if seconds > _LONG_SECONDS:
        log.info(
            f"Extracting keypoints from {total:,} frames will take an estimated {seconds / 3600:.1f} hours "
            f"on {workers} cores. It can be stopped, and goes on where it was. {alternatives}"
        )
    # MediaPipe prints several harmless warnings for every clip.
    with native_log_hidden():
        try:
            bundle = load_bundle(data)
        except UserError as error:
            raise UserError(f"{error}\n{alternatives}".strip()) from error
        # Hosts and runs that share the files each take the clips that no other has begun, then wait for the rest.
        trying, waiting = (functools.partial(_write_once, bundle=bundle, data=data, wait=w) for w in (False, True))
        done, failures = attempt_each(trying, list(frames), "keypoints", data.workers)
        if busy := [clip for clip, is_written in done.items() if not is_written]:
            failures |= attempt_each(waiting, busy, "keypoints", data.workers)[1]
    return failures


def _write_once(clip: Clip, bundle: bytes, data: DataConfig, *, wait: bool) -> bool:
    """False if another process is writing the clip's file."""
    assert clip.keypoints is not None
    lock = clip.keypoints.with_name(f".{clip.keypoints.name}.lock")
    try:
        with filelock.FileLock(lock, blocking=wait):
            if not clip.keypoints.exists():
                _write_landmarks(clip, bundle, data)
            # Whoever locks a new file of this name finds the keypoints there.
            lock.unlink(missing_ok=True)
    except filelock.Timeout:
        return False
    return True


def _rate(clip: Clip, data: DataConfig) -> float:
    return clip.fps or data.fps or DEFAULT_FPS


def _frame_count(clip: Clip, data: DataConfig) -> int:
    assert clip.video is not None
    info = video.probe(clip.video)
    return round(min(info.declared_frames, (clip.span.end - clip.span.start) * (info.fps or _rate(clip, data))))


def load_bundle(data: DataConfig) -> bytes:
    try:
        version = importlib.metadata.version("mediapipe")
    except importlib.metadata.PackageNotFoundError as error:
        raise missing_extra("pose", "Extracting keypoints") from error
    if version != MEDIAPIPE_VERSION:
        raise UserError(f"Keypoints need mediapipe=={MEDIAPIPE_VERSION}, not {version}: later ones report usage.")
    setting = "--landmarker (to train: --config.data.landmarker)"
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
    """Gives each BGR frame of one recording its keypoints. It tracks from frame to frame, so each needs its own."""

    def __init__(self, bundle: bytes) -> None:
        from mediapipe.tasks.python import BaseOptions, vision

        options = vision.HolisticLandmarkerOptions(BaseOptions(model_asset_buffer=bundle), vision.RunningMode.VIDEO)
        self._task = vision.HolisticLandmarker.create_from_options(options)
        self._milliseconds = -1
        self._size: tuple[int, int] | None = None

    def __call__(self, time: float, frame: np.ndarray) -> np.ndarray:
        from mediapipe import Image, ImageFormat

        # MediaPipe fails for good if the size changes.
        self._size = self._size or (frame.shape[1], frame.shape[0])
        self._milliseconds = max(self._milliseconds + 1, round(1000 * time))
        image = Image(ImageFormat.SRGB, cv2.cvtColor(cv2.resize(frame, self._size), cv2.COLOR_BGR2RGB))
        return _as_row(self._task.detect_for_video(image, self._milliseconds), self._size)

    def close(self) -> None:
        self._task.close()


def _write_landmarks(clip: Clip, bundle: bytes, data: DataConfig) -> None:
    assert clip.video is not None and clip.keypoints is not None
    with closing(Landmarker(bundle)) as landmarker:
        rows = [landmarker(time, frame) for time, frame in video.timed_frames(clip.video, clip.span, _rate(clip, data))]
    check_has_frames(clip.video, clip.span, len(rows))
    with atomic_path(clip.keypoints) as partial:
        np.save(partial, np.stack(rows))


def _as_row(result: Any, size: tuple[int, int]) -> np.ndarray:
    """In pixels. MediaPipe measures depth in frame widths."""
    row = np.full((HOLISTIC, 3), np.nan, np.float32)
    for part, first, count in _PARTS:
        if found := getattr(result, f"{part}_landmarks"):
            row[first : first + count] = [(point.x, point.y, point.z) for point in found[:count]]
    return row * np.array([*size, size[0]], np.float32)
