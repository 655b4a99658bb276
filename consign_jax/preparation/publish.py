"""Writes a prepared corpus as a TFDS dataset in ArrayRecord form, without TensorFlow."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from consign_jax.batching.cache import PreparedClips
from consign_jax.corpora.corpus import SPLITS
from consign_jax.errors import UserError, missing_extra
from consign_jax.recordings.frames import kept_moments, placed_keypoints
from consign_jax.recordings.sources import ClipFiles
from consign_jax.types import WHOLEBODY

_SPLIT_NAMES = dict(zip(SPLITS, ("train", "validation", "test"), strict=True))


def publish_tfds(prepared: PreparedClips, folder: Path) -> None:
    """Writes the dataset into a new `folder`, which both `tfds.builder_from_directory` and `data.root` accept."""
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise missing_extra("tfds", "Publishing a TFDS dataset") from error
    settings = prepared.preprocessing
    if folder.exists():
        raise UserError(f"{folder} exists. Give a new folder.")
    if settings.feature_count or settings.flow:
        raise UserError("Only video and keypoints can be published as TFDS, not optical flow or precomputed features.")
    features = {name: tfds.features.Text() for name in ("id", "signer", "gloss", "text")}
    features |= {"fps": np.float32, "width": np.int32, "height": np.int32}
    if settings.stored_size:
        features["video"] = tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.str_))
    if settings.keypoint_count:
        shape = (None, settings.keypoint_count, 3)
        features["keypoints"] = tfds.features.Tensor(shape=shape, dtype=np.float32, encoding="bytes")

    class SignCorpus(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            description = "Sign language clips: JPEG frames, keypoints in their pixels, glosses and text."
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), description=description
            )

        def _split_generators(self, dl_manager: Any) -> Any:
            splits = {name: prepared.split(split) for split, name in _SPLIT_NAMES.items()}
            return {name: self._generate_examples(clips) for name, clips in splits.items() if clips}

        def _generate_examples(self, clips: PreparedClips) -> Any:
            return enumerate(_examples(clips))

    folder.parent.mkdir(parents=True, exist_ok=True)
    # TFDS would otherwise look for a dataset of this name in Google's cloud storage.
    with (
        tfds.core.utils.temporary_assignment(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True),
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        redirect_stdout(sys.stderr),
    ):
        builder = SignCorpus(data_dir=scratch, file_format="array_record")
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        Path(builder.data_dir).rename(folder)


def _examples(clips: PreparedClips) -> Iterator[dict[str, Any]]:
    settings = clips.preprocessing
    width, height = settings.stored_size or settings.frame_size
    for index, clip in enumerate(clips.clips):
        example: dict[str, Any] = {
            "id": clip.id,
            "signer": clip.signer,
            "gloss": " ".join(clip.glosses),
            "text": clip.text,
        }
        example |= {"fps": settings.fps, "width": width, "height": height}
        if settings.stored_size:
            example["video"] = clips[index].frames
        if settings.keypoint_count:
            # The cache holds only the keypoints as mapped for the model, so the full layout is read from the source
            # again.
            recording = ClipFiles(clip, settings).recording()
            centred = placed_keypoints(list(kept_moments(recording, settings.fps)), recording, settings)
            points = centred * [width / settings.aspect / 2, height / 2, height / 2] + [width / 2, height / 2, 0]
            if settings.keypoint_count == WHOLEBODY:
                points[..., 2] = np.isfinite(points[..., 0])
            example["keypoints"] = points.astype(np.float32)
        yield example
