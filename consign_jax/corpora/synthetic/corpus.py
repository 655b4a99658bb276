"""Writes a synthetic corpus to disk, in the form of a real one."""

import csv
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import filelock
import numpy as np

from consign_jax.config import SyntheticConfig
from consign_jax.corpora.corpus import SPLITS
from consign_jax.corpora.synthetic.drawing import draw_frame
from consign_jax.corpora.synthetic.signer import FPS, Signer, perform, seeded
from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path
from consign_jax.progress import progress_bar

# Increase this when the same settings start to give a different demo corpus.
_VERSION = 1
_SIGNERS = {"train": range(1, 13), "dev": range(13, 16), "test": range(16, 19)}
_DAYS = ("TODAY", "TOMORROW")
_PLACES = ("NORTH", "SOUTH", "COAST")
_WEATHER = {"SUN": "sunny", "RAIN": "rainy", "SNOW": "snowy", "WIND": "windy", "COLD": "cold"}


class Sentence(NamedTuple):
    glosses: Sequence[str]
    text: str = ""
    split: str = "train"
    signer: str = "synthetic-01"  # Any name will do. It decides the signer's look and speed.
    frames: int | None = None  # By default, the clip lasts as long as the signer takes.


def write_corpus(folder: Path, sentences: Sequence[Sentence], frame_size: tuple[int, int] = (96, 96)) -> Path:
    """Creates `folder` with a video and keypoints for each sentence, and returns its manifest."""
    if folder.exists():
        raise UserError(f"{folder} exists. Give a new folder.")
    if any(side % 2 for side in frame_size):
        raise UserError(f"A synthetic frame's width and height must be even, not {frame_size}.")
    with atomic_path(folder) as partial, ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        for name in ("videos", "keypoints"):
            (partial / name).mkdir(parents=True)
        rows = pool.map(lambda index: _write_clip(partial, index, sentences[index], frame_size), range(len(sentences)))
        with (partial / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "video", "keypoints", "gloss", "text", "signer", "split"])
            writer.writerows(
                progress_bar(iterable=rows, desc="draw a synthetic corpus", total=len(sentences), unit="clip")
            )
    return folder / "manifest.csv"


def demo_corpus(parent: Path, config: SyntheticConfig) -> Path:
    """Returns the manifest of a corpus of weather reports, drawn on first use. Each split has its own signers."""
    folder = parent / "-".join(map(str, [f"v{_VERSION}", *config.clips, *config.frame_size]))
    parent.mkdir(exist_ok=True)
    with filelock.FileLock(parent / ".lock"):
        if not folder.exists():
            sentences = [
                _weather_report(split, i)
                for split, count in zip(SPLITS, config.clips, strict=True)
                for i in range(count)
            ]
            write_corpus(folder, sentences, config.frame_size)
    return folder / "manifest.csv"


def _weather_report(split: str, index: int) -> Sentence:
    random = seeded("sentence", split, str(index))
    day = random.choice(_DAYS, random.integers(0, 2)).tolist()
    place = random.choice(_PLACES, random.integers(0, 2)).tolist()
    weather = random.choice(list(_WEATHER), random.integers(2, 4), replace=False).tolist()
    words = [*day, "it is", " and ".join(map(_WEATHER.__getitem__, weather)), *(f"in the {name}" for name in place)]
    signer = _SIGNERS[split][index % len(_SIGNERS[split])]
    return Sentence([*day, *place, *weather], " ".join(words).capitalize() + ".", split, f"synthetic-{signer:02d}")


def _write_clip(folder: Path, index: int, sentence: Sentence, frame_size: tuple[int, int]) -> list[str]:
    name, signer = f"synthetic_{index:05d}", Signer.named(sentence.signer)
    video, keypoints = f"videos/{name}.mp4", f"keypoints/{name}.npy"
    points = perform(sentence.glosses, signer, frame_size, seeded("clip", name), sentence.frames)
    np.save(folder / keypoints, points)
    writer = cv2.VideoWriter(str(folder / video), cv2.VideoWriter.fourcc(*"mp4v"), FPS, frame_size)
    for frame in points:
        writer.write(draw_frame(frame, signer, frame_size))
    writer.release()
    return [name, video, keypoints, " ".join(sentence.glosses), sentence.text, sentence.signer, sentence.split]
