"""Writes a model's per-step features for a whole corpus, as a new corpus that the `features` stream can read."""

import itertools
import json
from pathlib import Path

import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.source import open_corpus
from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path
from consign_jax.inference.recognizer import load
from consign_jax.types import FEATURES


def write_features(model: str | Path, source: str | Path, folder: Path, data: DataConfig) -> Path:
    """Creates `folder` with a `.npy` file for each clip, and returns its manifest."""
    if folder.exists():
        raise UserError(f"{folder} exists. Give a new folder.")
    recognizer = load(model)
    prepared = recognizer.prepare(open_corpus(source, data), data)
    stride = recognizer.card.architecture.stride
    # The manifest is JSON Lines, because a spreadsheet that opens a CSV would run a label that looks like a formula.
    with atomic_path(folder) as partial:
        partial.mkdir()
        with (partial / "manifest.jsonl").open("w", encoding="utf-8") as manifest:
            numbers = itertools.count()
            for part in prepared.in_parts(recognizer.network.frames_at_once([FEATURES])):
                found = recognizer.network.outputs(part, part.lengths, [FEATURES])[FEATURES]
                for clip, features, number in zip(part.clips, found, numbers, strict=False):
                    np.save(partial / f"{number:06d}.npy", features)
                    row = {"id": clip.id, "features": f"{number:06d}.npy", "feature_stride": stride}
                    row |= {
                        "gloss": " ".join(clip.glosses),
                        "text": clip.text,
                        "signer": clip.signer,
                        "split": clip.split,
                    }
                    print(json.dumps(row, ensure_ascii=False), file=manifest)
    return folder / "manifest.jsonl"
