"""Derives a corpus's preprocessing settings from a sample of its training files."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from consign_jax.config import DataConfig, Preprocessing
from consign_jax.corpora.corpus import Corpus
from consign_jax.errors import UserError, option
from consign_jax.files import video
from consign_jax.files.arrays import open_features
from consign_jax.files.keypoints import as_points, converted_count, open_keypoints
from consign_jax.progress import log
from consign_jax.recordings import layouts
from consign_jax.recordings.keypoint_units import are_shares
from consign_jax.types import DEFAULT_FPS

_SAMPLE, _SAMPLE_FRAMES = 200, 2000
# This frame size is assumed for keypoints that run from 0 to 1, if nothing states the real one.
_FRAME_OF_SHARES = (1000, 1000)
# Frames are stored a little larger than the model's input, so that a crop still has a pixel for each of its own.
_HEADROOM = 1.25

Value = TypeVar("Value")


class _Outline(NamedTuple):
    points: int
    corner: np.ndarray  # the largest x and y
    are_shares: bool
    fps: float | None
    frame_size: tuple[int, int] | None


def survey(
    corpus: Corpus, data: DataConfig, image_size: int | None, with_keypoints: bool, with_features: bool = False
) -> Preprocessing:
    """Returns the preprocessing settings that suit the corpus. `image_size` is None if no frames are needed.

    Unreadable files are skipped here, because preparation reports them.
    """
    clips = corpus.split("train") or corpus.clips
    sample = clips[:: max(1, math.ceil(len(clips) / _SAMPLE))]
    videos = list(_readable(video.probe, [clip.video for clip in sample if image_size or with_keypoints]))
    keypoints = list(_readable(_outline, [clip.keypoints for clip in sample if with_keypoints]))
    features = list(_readable(lambda path: open_features(path).shape[1], [c.features for c in sample if with_features]))

    def stated(field: str, *sources: Iterable[object]) -> Any:
        """Returns the commonest value of `field` in the first of `sources` that states it, or None if none does."""
        values = (_commonest(filter(None, (getattr(item, field) for item in source))) for source in sources)
        return next(filter(None, values), None)

    own_fps = stated("fps", videos, keypoints, sample)
    if not (fps := data.fps or own_fps):
        log.info(f"{corpus.source} states no frame rate: taking {DEFAULT_FPS:g} frames/s (give {option('file_fps')})")
    # A model later reads files that state no frame rate at `file_fps`. That is the rate given for the corpus's own
    # clips or, failing that, the rate that its files state.
    are_all_timed = all(clip.video and not clip.video.is_dir() for clip in corpus.clips) or stated("fps", keypoints)
    file_fps = stated("fps", sample) or (own_fps if are_all_timed else None)
    size = stated("size", videos) or data.frame_size or stated("frame_size", keypoints, sample)
    size = size or _extent(keypoints, data.convert_keypoints)
    count = _commonest(converted_count(x.points) if data.convert_keypoints else x.points for x in keypoints)
    stored_size = None
    if image_size is not None:
        scale = min(1, _HEADROOM * image_size / math.sqrt(size[0] * size[1]))
        stored_size = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    return Preprocessing(
        fps=round(fps or DEFAULT_FPS, 3),
        frame_size=size,
        stored_size=stored_size,
        keypoint_count=(count or 1) if with_keypoints else None,
        feature_count=(_commonest(features) or 1) if with_features else None,
        file_fps=round(file_fps, 3) if file_fps and file_fps != fps else None,
    )


def _outline(path: Path) -> _Outline:
    keypoints = open_keypoints(path)
    points = layouts.positions(np.asarray(as_points(keypoints.rows[:_SAMPLE_FRAMES])))
    return _Outline(points.shape[1], np.nan_to_num(points[..., :2]).max((0, 1)), are_shares(points), *keypoints[1:])


def _readable(read: Callable[[Path], Value], paths: Iterable[Path | None]) -> Iterator[Value]:
    for path in filter(None, paths):
        with suppress(UserError, OSError, ValueError):
            yield read(path)


def _commonest(values: Iterable[Value]) -> Value | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def _extent(keypoints: Sequence[_Outline], scales_shares: bool) -> tuple[int, int]:
    """Returns a frame size that holds all the points, for a corpus that does not state one."""
    corners = [outline.corner for outline in keypoints if not (outline.are_shares and scales_shares)]
    width, height = np.ceil(np.max([np.ones(2), *corners], axis=0)).astype(int).tolist()
    if any(outline.are_shares for outline in keypoints) and scales_shares and (width, height) == (1, 1):
        width, height = _FRAME_OF_SHARES
    if keypoints:
        log.info(f"the keypoints state no frame size: taking {width}x{height} (give {option('frame_size')})")
    return width, height
