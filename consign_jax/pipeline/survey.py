"""Derives a corpus's preprocessing settings from a sample of its training files."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from consign_jax.config import DataConfig, Preprocessing
from consign_jax.corpora.corpus import Corpus
from consign_jax.errors import UserError
from consign_jax.files import video
from consign_jax.files.arrays import Keypoints, open_features, open_keypoints
from consign_jax.progress import log
from consign_jax.types import DEFAULT_FPS

_SAMPLE, _SAMPLE_FRAMES = 200, 2000
# Frames are stored a little larger than the model's input, so that a crop still has a pixel for each of its own.
_HEADROOM = 1.25

Value = TypeVar("Value")


def survey(
    corpus: Corpus, data: DataConfig, image_size: int | None, with_keypoints: bool, with_features: bool = False
) -> Preprocessing:
    """`image_size` is None if no frames are needed. Bad files are passed over: preparation reports them."""
    clips = corpus.split("train") or corpus.clips
    sample = clips[:: max(1, math.ceil(len(clips) / _SAMPLE))]
    videos = list(_readable(video.probe, [clip.video for clip in sample if image_size or with_keypoints]))
    keypoints = list(_readable(_outline, [clip.keypoints for clip in sample if with_keypoints]))
    features = list(_readable(lambda path: open_features(path).shape[1], [c.features for c in sample if with_features]))

    def stated(field: str, *sources: Iterable[object]) -> Any:
        """What the first kind of source that knows says most often."""
        values = (_commonest(filter(None, (getattr(item, field) for item in source))) for source in sources)
        return next(filter(None, values), None)

    fps = data.fps or stated("fps", videos, keypoints, sample)
    if fps is None:
        log.info(f"{corpus.source} states no frame rate: taking {DEFAULT_FPS:g} frames/s (set data.fps)")
    size = stated("size", videos) or data.frame_size or stated("frame_size", keypoints, sample) or _extent(keypoints)
    stored_size = None
    if image_size is not None:
        scale = min(1, _HEADROOM * image_size / math.sqrt(size[0] * size[1]))
        stored_size = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    return Preprocessing(
        fps=round(fps or DEFAULT_FPS, 3),
        frame_size=size,
        stored_size=stored_size,
        keypoint_count=(_commonest(k.values.shape[0] for k in keypoints) or 1) if with_keypoints else None,
        feature_count=(_commonest(features) or 1) if with_features else None,
    )


def _outline(path: Path) -> Keypoints:
    """A file's facts, with each point's largest x and y in place of its frames."""
    keypoints = open_keypoints(path)
    return keypoints._replace(values=np.nan_to_num(keypoints.values[:_SAMPLE_FRAMES, :, :2], posinf=0).max(0))


def _readable(read: Callable[[Path], Value], paths: Iterable[Path | None]) -> Iterator[Value]:
    for path in filter(None, paths):
        with suppress(UserError, OSError, ValueError):
            yield read(path)


def _commonest(values: Iterable[Value]) -> Value | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def _extent(keypoints: Sequence[Keypoints]) -> tuple[int, int]:
    """A frame that holds the points, for a corpus that does not give one."""
    corners = [outline.values.max(0) for outline in keypoints]
    width, height = np.ceil(np.max([(1, 1), *corners], axis=0)).astype(int).tolist()
    if keypoints:
        log.info(f"taking {width}x{height}, the extent of the keypoints, as the frame (set data.frame_size)")
    return width, height
