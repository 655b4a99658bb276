"""Derives a corpus's preprocessing settings from a sample of its training files."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from consign_jax.config import DataConfig, Preprocessing
from consign_jax.corpora.corpus import Corpus
from consign_jax.errors import UserError
from consign_jax.files import video
from consign_jax.files.keypoints import open_keypoints
from consign_jax.progress import log

DEFAULT_FPS = 25.0
_SAMPLE = 200
# Frames are stored a little larger than the model's input, so that a crop still has a pixel for each of its own.
_HEADROOM = 1.25

Value = TypeVar("Value")


def survey(corpus: Corpus, data: DataConfig, image_size: int | None, with_keypoints: bool) -> Preprocessing:
    """`image_size` is None if no frames are needed. Bad files are passed over: preparation reports them."""
    train = corpus.split("train")
    sample = train[:: math.ceil(len(train) / _SAMPLE)]
    videos = list(_readable(video.probe, [clip.video for clip in sample]))
    keypoints = list(_readable(open_keypoints, [clip.keypoints for clip in sample])) if with_keypoints else []

    fps = data.fps or _commonest(round(info.fps, 3) for info in videos if info.fps)
    if fps is None:
        log.info(f"{corpus.source} states no frame rate: taking {DEFAULT_FPS:g} frames/s (set data.fps)")
    size = _commonest(info.size for info in videos) or data.frame_size or _extent(keypoints)
    stored_size = None
    if image_size is not None:
        scale = min(1, _HEADROOM * image_size / math.sqrt(size[0] * size[1]))
        stored_size = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    count = (_commonest(points.shape[1] for points in keypoints) or 1) if with_keypoints else None
    return Preprocessing(fps=fps or DEFAULT_FPS, frame_size=size, stored_size=stored_size, keypoint_count=count)


def _readable(read: Callable[[Path], Value], paths: Iterable[Path | None]) -> Iterator[Value]:
    for path in filter(None, paths):
        with suppress(UserError, OSError, ValueError):
            yield read(path)


def _commonest(values: Iterable[Value]) -> Value | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def _extent(keypoints: Sequence[np.ndarray]) -> tuple[int, int]:
    """A frame that holds the points, for a corpus that does not give one."""
    corners = [np.nan_to_num(points[..., :2], posinf=0).max((0, 1)) for points in keypoints]
    width, height = np.ceil(np.max([(1, 1), *corners], axis=0)).astype(int).tolist()
    if keypoints:
        log.info(f"taking {width}x{height}, the extent of the keypoints, as the frame (set data.frame_size)")
    return width, height
