"""INCLUDE-50's isolated signs in their official split, from a clone of github.com/rth1-618/islr-include."""

import json
from pathlib import Path

import numpy as np

from corpus_builders.files import committed_files, save_keypoints, write_table

COMMIT = "feab0da398565bf52123dd1cdfa80fa0671beecc"
_FRAME, _WRISTS = (1920, 1080), [15, 16]


def build(source: Path, out: Path, commit: str) -> None:
    rows = []
    for split, folder in {"train": "train", "dev": "val", "test": "test"}.items():
        for _, content in committed_files(source, commit, f"keypoints/include50_{folder}_keypoints"):
            clip = json.loads(content)
            body, *hands = (
                np.dstack([clip[f"{part}_x"], clip[f"{part}_y"]]) * _FRAME for part in ("pose", "hand1", "hand2")
            )
            points = np.concatenate([body, _by_wrist(np.stack(hands, 1), body).reshape(len(body), -1, 2)], 1)
            file = save_keypoints(out, clip["uid"], points)
            rows.append(
                {"id": clip["uid"], "keypoints": file, "gloss": clip["label"].upper(), "signer": "", "split": split}
            )
    write_table(out / "manifest.csv", rows)


def _by_wrist(hands: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Sorts the hands `[T, 2, 21, 2]` into left and right, by how near they lie to the body's wrists."""
    kept, swapped = (
        np.nansum(np.linalg.norm(order[:, :, 0] - body[:, _WRISTS], axis=-1), 1) for order in (hands, hands[:, ::-1])
    )
    return np.where((swapped < kept)[:, None, None, None], hands[:, ::-1], hands)
