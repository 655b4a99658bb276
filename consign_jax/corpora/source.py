"""Finds out which kind of corpus lies at the path that a user gives, and opens it."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from consign_jax.config import DataConfig
from consign_jax.config_file import parse_config
from consign_jax.corpora import csl_daily, phoenix, sign_folders, signjoey, tfds
from consign_jax.corpora.corpus import Corpus
from consign_jax.corpora.elan import reader as elan
from consign_jax.corpora.given_keypoints import with_keypoints
from consign_jax.corpora.manifest import MANIFEST_NAMES, read_manifest
from consign_jax.errors import UserError
from consign_jax.files.keypoints import KEYPOINT_SUFFIXES
from consign_jax.files.video import VIDEO_SUFFIXES
from consign_jax.progress import log

# An archive's corpus lies at most this far below the folder that it was unpacked in.
_SEARCH_DEPTH = 2
_MOST_SUBFOLDERS = 200


def open_corpus(source: str | Path, data: DataConfig | None = None, **settings: Any) -> Corpus:
    """Reads the labels of a corpus. Its recordings are not opened.

    Args:
        source: A manifest or its folder, ELAN files, a folder with a subfolder for each sign, a known corpus as
            unpacked, signjoey's files or a TFDS dataset.
        data: A config's `data` settings.
        settings: Single ones of those, such as `gloss_tier="Glosa"`.

    Returns:
        A corpus with its `clips`, `split(name)`, and the `problems` of the rows that could not be read.
    """
    data = data or DataConfig()
    data = parse_config({"data": data.model_dump() | settings}).data if settings else data
    corpus = _read(Path(source).expanduser(), data).with_unique_ids()
    corpus = replace(corpus, notes=()).with_notes(corpus.notes)
    if data.file_fps or data.frame_size:
        corpus = replace(
            corpus, clips=tuple(clip.with_defaults(data.file_fps, data.frame_size) for clip in corpus.clips)
        )
    return with_keypoints(corpus, Path(data.keypoints).expanduser(), data.cache) if data.keypoints else corpus


def is_corpus(path: Path) -> bool:
    """Returns False if the suffix shows that the path is a single recording, and True otherwise."""
    return path.suffix.lower() not in {*VIDEO_SUFFIXES, *KEYPOINT_SUFFIXES}


def _read(path: Path, data: DataConfig) -> Corpus:
    if not path.exists():
        raise UserError(f"There is no corpus at {path}: it does not exist.")
    if path.is_file() and elan.documents(path):
        return elan.read(path, data)
    if path.is_file():
        feature_files = signjoey.split_files(path)
        return signjoey.read(feature_files, data.cache) if path in feature_files else read_manifest(path, data)
    manifests = sorted(entry for entry in path.iterdir() if entry.name.lower() in MANIFEST_NAMES)
    if len(manifests) > 1:
        raise UserError(f"{path} holds {' and '.join(entry.name for entry in manifests)}. Give the path of one.")
    if manifests:
        return read_manifest(manifests[0], data)
    if corpus := _search(path, data):
        return corpus
    if feature_files := signjoey.split_files(path):
        return signjoey.read(feature_files, data.cache)
    if elan.documents(path):
        return elan.read(path, data)
    if corpus := sign_folders.read(path):
        return corpus
    raise UserError(
        f"{path} holds no manifest.csv, no folder for each sign, and no corpus that can be read as distributed "
        "(PHOENIX-2014, PHOENIX-2014T, CSL-Daily, signjoey's features, TFDS, ELAN). docs/corpora.md shows the layouts."
    )


def _search(top: Path, data: DataConfig) -> Corpus | None:
    readers: dict[str, tuple[Callable[[Path], bool], Callable[[Path], Corpus]]] = {
        "phoenix14t": (phoenix.PHOENIX14T.is_at, phoenix.PHOENIX14T.read),
        "phoenix14": (phoenix.PHOENIX14.is_at, phoenix.PHOENIX14.read),
        "phoenix14_si5": (phoenix.PHOENIX14_SI5.is_at, phoenix.PHOENIX14_SI5.read),
        "csl_daily": (csl_daily.is_at, csl_daily.read),
        "tfds": (tfds.is_at, lambda folder: tfds.read(folder, data.cache)),
    }
    found = [(name, folder) for folder in _folders(top) for name, (is_at, _) in readers.items() if is_at(folder)]
    if not found:
        return None
    names = {name for name, _ in found}
    # The 2014 archive holds two corpora, and people who name it usually mean the larger one.
    wanted = data.corpus or ("phoenix14" if names == {"phoenix14", "phoenix14_si5"} else None)
    chosen = [(name, folder) for name, folder in found if wanted in (None, name) or names == {"tfds"}]
    if len(chosen) != 1:
        held = ", ".join(f"{name} in {folder}" for name, folder in found)
        remedy = "Give the folder of one." if chosen else f"This config is for {wanted}: use that corpus's own config."
        raise UserError(f"{top} holds {held}. {remedy}")
    [(name, folder)] = chosen
    log.info(f"reading {name} from {folder}")
    return readers[name][1](folder)


def _folders(top: Path) -> list[Path]:
    """Returns `top` and the readable folders up to `_SEARCH_DEPTH` levels below it.

    A folder with very many subfolders is taken to hold clips, and its subfolders are left out.
    """
    levels = [[top]]
    for _ in range(_SEARCH_DEPTH):
        below = [
            [entry for entry in sorted(folder.glob("[!.]*/")) if os.access(entry, os.R_OK | os.X_OK)]
            for folder in levels[-1]
        ]
        levels.append([entry for entries in below if len(entries) <= _MOST_SUBFOLDERS for entry in entries])
    return [folder for level in levels for folder in level]
