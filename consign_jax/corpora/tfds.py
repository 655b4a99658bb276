"""Reads a TFDS dataset in ArrayRecord form, without TensorFlow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader

from consign_jax.corpora.corpus import SPLIT_NAMES, Clip, Corpus
from consign_jax.corpora.problems import Place
from consign_jax.corpora.unpacked import unpacked
from consign_jax.errors import UserError, missing_extra
from consign_jax.progress import log, progress_bar
from consign_jax.text.vocabulary import split_glosses

_SCALARS = ("id", "gloss", "text", "signer", "fps", "width", "height")
_ARRAYS = ("keypoints", "pose")
_STANDARD_FEATURES = "tensorflow_datasets.core.features."


def is_at(folder: Path) -> bool:
    return (folder / "dataset_info.json").is_file()


def read(folder: Path, cache: str | None) -> Corpus:
    files, index = unpacked([folder], lambda target: list(_unpack(folder, target)), cache)
    clips = [
        Clip(
            str(row.get("id", row["name"])),
            files / row["name"] if row["has_video"] else None,
            files / f"{row['name']}.npy" if row["has_keypoints"] else None,
            split_glosses(str(row.get("gloss", ""))),
            str(row.get("text", "")),
            str(row.get("signer", "")),
            row["split"],
            place=Place(*row["place"]),
            fps=row.get("fps") or None,
            frame_size=(row["width"], row["height"]) if row.get("width") and row.get("height") else None,
        )
        for row in index
    ]
    return Corpus(folder, tuple(clips))


def _unpack(folder: Path, target: Path) -> Iterator[dict[str, Any]]:
    try:
        from tensorflow_datasets.proto import tf_example_pb2
    except ImportError as error:
        raise missing_extra("tfds", f"Reading {folder}") from error
    shards = sorted(folder.glob("*.array_record*"))
    if not shards:
        raise UserError(f"{folder} has no ArrayRecord files. Build the dataset with file_format='array_record'.")
    try:
        features = _standard_features(folder)
        for number, shard in enumerate(progress_bar(iterable=shards, desc="unpack", unit="shard")):
            split = shard.name.partition(".array_record")[0].rpartition("-")[2].lower()
            if split not in SPLIT_NAMES:
                log.warning(f"passing over {shard.name}: its split is not train, dev or test")
                continue
            reader = ArrayRecordReader(str(shard))
            for position in range(reader.num_records()):
                name = f"{number}-{position}"
                row = _write_example(tf_example_pb2.Example.FromString(reader.read()), features, target / name)
                yield {**row, "name": name, "split": SPLIT_NAMES[split], "place": (position + 1, shard.name)}
            reader.close()
    except UserError:
        raise
    except Exception as error:  # TFDS, protobuf and ArrayRecord each raise their own kinds of error.
        raise UserError(f"{folder} cannot be read as a TFDS dataset: {error!r}") from error


def _standard_features(folder: Path) -> Any:
    """Returns the dataset's features that we read.

    TFDS imports any class that a dataset names, so a feature is accepted only if all its classes are TFDS's own.
    """
    import tensorflow_datasets as tfds

    def class_names(spec: Any) -> Iterator[str]:
        for key, value in spec.items() if isinstance(spec, dict) else ():
            yield from [value] if key in ("pythonClassName", "python_class_name", "type") else class_names(value)

    spec = json.loads((folder / "features.json").read_bytes())
    named, kept = spec["featuresDict"]["features"], {}
    for name in (*_SCALARS, *_ARRAYS):
        if name in named and all(found.startswith(_STANDARD_FEATURES) for found in class_names(named[name])):
            kept[name] = tfds.features.FeatureConnector.from_json(named[name])
        elif name in named:
            log.warning(f"passing over the feature '{name}' of {folder}: reading it would run the dataset's own code")
    return tfds.features.FeaturesDict(kept)


def _write_example(example: Any, features: Any, path: Path) -> dict[str, Any]:
    stored = example.features.feature
    frames = list(stored["video"].bytes_list.value) if "video" in stored else []
    if frames:
        path.mkdir()
        for index, frame in enumerate(frames):
            # Images are recognised by their content, whatever the suffix.
            (path / f"{index}.png").write_bytes(frame)
    for key in [key for key in stored if key.partition("/")[0] not in features]:
        del stored[key]
    values = features.deserialize_example_np(example.SerializeToString())

    keypoints = values.get("keypoints", values.get("pose"))
    if isinstance(keypoints, dict):
        keypoints = np.where(keypoints["conf"][..., None] > 0, keypoints["data"], np.nan)
    has_keypoints = keypoints is not None and len(keypoints) > 0
    if has_keypoints:
        # A pose has an axis for people, and the first person is the signer.
        np.save(path.with_suffix(".npy"), keypoints[:, 0] if keypoints.ndim == 4 else keypoints)
    scalars = {name: _plain(values[name], features[name]) for name in _SCALARS if name in values}
    return {**scalars, "has_video": bool(frames), "has_keypoints": has_keypoints}


def _plain(value: Any, feature: Any) -> Any:
    if isinstance(value, list) or np.ndim(value):
        return " ".join(str(_plain(item, feature)) for item in value)
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    if getattr(feature, "names", None):
        return feature.int2str(value)
    return value.decode() if isinstance(value, bytes) else value
