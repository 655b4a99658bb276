"""Turns a user's input (files or live images, a crop and keypoints) into the frames that a model reads."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.errors import UserError
from consign_jax.files.keypoints import KEYPOINT_SUFFIXES, keypoint_frames
from consign_jax.progress import log, native_log_hidden
from consign_jax.recordings import layouts
from consign_jax.recordings.frames import Frame, Recording, model_frames
from consign_jax.recordings.framing import Region
from consign_jax.recordings.landmarks import EXTRACTOR, Landmarker, load_bundle
from consign_jax.recordings.live import live_recording
from consign_jax.recordings.signer import point_shares
from consign_jax.recordings.sources import ClipFiles, InMemory, keypoints_of
from consign_jax.recordings.tracking import Tracker
from consign_jax.storage.model_folder import ModelCard
from consign_jax.types import HOLISTIC, SKELETON_LAYOUTS, TWO_HANDS

# A source is a path, or an array of frames, keypoints or features.
Source = str | PathLike | np.ndarray | Sequence[Any]
# A crop is the left, top, width and height in pixels, or "pose" for a box around the signer.
Crop = Sequence[int] | str | None

# To find a crop, MediaPipe looks at every nth frame of a sample of the recording. This is n.
_POSE_EVERY = 2


class Intake:
    def __init__(self, card: ModelCard, landmarker: str | Path | None) -> None:
        self._card, self._settings = card, card.preprocessing
        self._data = DataConfig.model_validate({"landmarker": landmarker})
        self._said: set[str] = set()

    def file(
        self,
        file: Source | None,
        keypoints: Source | None = None,
        crop: Crop = None,
        fps: float | None = None,
        frame_size: tuple[int, int] | None = None,
    ) -> Iterator[Frame]:
        _check_rate_and_size(fps, frame_size)
        clip, memory = self._clip(file, keypoints)
        tracked = bool(self._settings.keypoint_count) and clip.keypoints is None and memory.keypoints is None
        files = ClipFiles(clip.with_defaults(fps, frame_size), self._settings, tracked, memory)
        self.say_assumptions(files)
        region = None
        if crop is not None:
            is_pose = isinstance(crop, str) and crop == "pose"
            region = self._around_signer(files) if is_pose else Region.of_pixels(_box(crop), files.size)
        return self._frames(files.recording(region), tracked, clip.id)

    def live(
        self,
        frames: Iterable[Any] | None,
        keypoints: Iterable[Any] | None,
        crop: Crop = None,
        fps: float | None = None,
        frame_size: tuple[int, int] | None = None,
    ) -> Iterator[Frame]:
        settings, count = self._settings, self._settings.keypoint_count
        if settings.feature_count:
            raise UserError("This model reads precomputed features, so it cannot stream video.")
        if frames is None and (settings.stored_size or keypoints is None):
            raise UserError("This model needs frames" + ("." if settings.stored_size else ", or keypoints."))
        _check_rate_and_size(fps, frame_size)
        box, rows = None if crop is None else _box(crop), keypoints if count else None
        if recording := live_recording(frames, fps or settings.fps, rows, box, settings, frame_size):
            yield from self._frames(recording, bool(count) and keypoints is None, "the stream")

    def say_assumptions(self, files: ClipFiles) -> None:
        """Logs the frame rate and the frame size that are assumed for files that state none. Each is logged once."""
        settings = self._settings
        rate = f"files that state no frame rate are taken at {settings.file_fps or settings.fps:g} frames/s (--fps)"
        size = "keypoints with no video are taken to lie in a frame of {}x{} (--frame-size)".format(
            *settings.frame_size
        )
        for note, holds in ((rate, files.assumes_rate), (size, files.assumes_size)):
            if holds and note not in self._said:
                self._said.add(note)
                log.info(f"as in training, {note}")

    def _frames(self, recording: Recording, tracked: bool, name: str) -> Iterator[Frame]:
        if not tracked:
            yield from model_frames(recording, self._settings)
            return
        count = self._settings.keypoint_count
        if count not in SKELETON_LAYOUTS:
            raise UserError(f"This model reads {count} keypoints a frame: give those of {name} as --keypoints.")
        tracker, found = self._tracker(), [0, 0]
        if self._card.keypoint_extractor != EXTRACTOR:
            log.warning("this model was trained on its corpus's own keypoints, and may do worse with MediaPipe's")

        def track(time: float, image: np.ndarray, region: Region | None) -> np.ndarray:
            with native_log_hidden():
                row = tracker(time, image, region)
            found[int(np.isfinite(row[-TWO_HANDS:]).any())] += 1
            # The whole-body layouts map to the same channels and joints, so MediaPipe's can replace the other.
            return row[-TWO_HANDS:] if count == TWO_HANDS else row

        with closing(tracker):
            yield from model_frames(recording, self._settings, track)
        for warning in layouts.low_detection(layouts.detection_rates([(sum(found), {"any_hand": found[1]})])):
            log.warning(f"{name}: {warning}")

    def _around_signer(self, files: ClipFiles) -> Region:
        """Returns a region around the signer, found from a sample of the recording's keypoints or else its frames."""
        clip, memory = files.clip, files.memory
        if clip.keypoints or memory.keypoints is not None:
            count = keypoints_of(clip, memory).sample(slice(1)).shape[1]
            settings = self._settings.model_copy(update={"keypoint_count": count})
            return Region.around(np.asarray(ClipFiles(clip, settings, memory=memory).point_shares()))
        if clip.video is None and memory.frames is None:
            raise UserError("--crop pose needs a video or keypoints")
        rows = [np.full((HOLISTIC, 3), np.nan)]
        with closing(self._tracker()) as tracker, native_log_hidden():
            rows += [tracker(*timed) for timed in itertools.islice(files.sample_frames(), 0, None, _POSE_EVERY)]
        return Region.around(point_shares(np.stack(rows), files.size))

    def _tracker(self) -> Tracker:
        with native_log_hidden():
            return Tracker(functools.partial(Landmarker, self._bundle))

    @functools.cached_property
    def _bundle(self) -> bytes:
        try:
            return load_bundle(self._data)
        except UserError as error:
            raise UserError(f"{error}\nOr give the recording's keypoints as --keypoints.") from error

    def _clip(self, file: Source | None, keypoints: Source | None) -> tuple[Clip, InMemory]:
        """Sorts what the user gave into the pictures, the keypoints and the features."""
        given: dict[str, Any] = {"keypoints": keypoints if is_array(keypoints) or keypoints else None}
        if file is not None:
            kind = "video" if _is_video(file) else "features" if self._settings.feature_count else "keypoints"
            if kind != "video" and self._settings.stored_size:
                raise UserError(f"This model reads video: give the video, and {source_name(file)} as --keypoints.")
            given[kind] = file
        paths: dict[str, Any] = {
            kind: Path(x).expanduser() for kind, x in given.items() if isinstance(x, str | PathLike)
        }
        arrays = {kind: x for kind, x in given.items() if is_array(x)}
        rows = (np.asanyarray(arrays[kind]) if kind in arrays else None for kind in ("keypoints", "features"))
        clip = Clip(source_name(keypoints if file is None else file), **paths, feature_stride=self._card.feature_stride)
        return clip, InMemory(arrays.get("video"), *rows)


def is_array(source: Any) -> bool:
    return source is not None and not isinstance(source, str | PathLike)


def source_name(source: Source | None) -> str:
    return str(source) if isinstance(source, str | PathLike) else "the array"


def _is_video(source: Any) -> bool:
    if is_array(source):
        # A frame has three axes. So do keypoints with an axis of one person, but no frame is one pixel high.
        return len(source) == 0 or (np.ndim(source[0]) == 3 and len(source[0]) > 1)
    path = Path(source).expanduser()
    return path.suffix.lower() not in KEYPOINT_SUFFIXES and not keypoint_frames(path)


def _box(crop: Sequence[int] | str) -> tuple[int, ...]:
    if isinstance(crop, str) or len(crop) != 4:
        raise UserError("A crop is LEFT,TOP,WIDTH,HEIGHT in pixels; for a file it may also be 'pose'.")
    return tuple(crop)


def _check_rate_and_size(fps: float | None, frame_size: tuple[int, int] | None) -> None:
    if fps is not None and not 0 < fps <= 1000:
        raise UserError(f"fps must be above zero and at most 1000, not {fps}.")
    if frame_size is not None and (len(frame_size) != 2 or min(frame_size) < 1):
        raise UserError(f"frame_size is a width and a height in pixels, not {frame_size}.")
