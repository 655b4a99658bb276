"""Adds keypoints that are kept apart from their corpus, in TwoStream's pickles or in a folder with a file per clip."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from consign_jax.corpora.corpus import SPLITS, Clip, Corpus
from consign_jax.corpora.unpacked import unpacked
from consign_jax.errors import UserError
from consign_jax.files.folders import KeypointFolder, recording_name
from consign_jax.files.pickles import load_pickle


def with_keypoints(corpus: Corpus, source: Path, cache: str | None) -> Corpus:
    """Gives each clip the keypoints that are named after its id, or else those named after its video."""
    by_name: Callable[[str], Path | None]
    if source.is_dir():
        folder = KeypointFolder(source)
        by_name, by_video = folder.named, folder.of
    else:
        cached, index = unpacked([source], lambda target: _unpack(source, target), cache)
        by_name = {name: cached / file for name, file in index.items()}.get

        def by_video(recording: Path) -> Path | None:
            return by_name(recording_name(recording))

    owners: dict[Path, Path | None] = {}

    def find(clip: Clip) -> Path | None:
        return by_name(f"{clip.split}/{clip.id}") or by_name(clip.id) or (clip.video and by_video(clip.video))

    clips = tuple(replace(clip, keypoints=find(clip)) for clip in corpus.clips)
    if not any(clip.keypoints for clip in clips):
        raise UserError(f"{source} has keypoints for none of the clips in {corpus.source}. Is it for another corpus?")
    problems = []
    for clip in clips:
        if clip.keypoints is None:
            problems.append(clip.problem(f"{source} has no keypoints for {clip.id}"))
        elif owners.setdefault(clip.keypoints, clip.video) != clip.video:
            problems.append(clip.problem(f"two videos have the name {clip.keypoints.stem}; name their keypoints by id"))
    return replace(corpus, clips=clips).with_problems(problems)


def _unpack(source: Path, folder: Path) -> dict[str, str]:
    entries, index = load_pickle(source), {}
    if not isinstance(entries, dict):
        raise UserError(f"{source} does not map clip names to keypoints, as TwoStream's files do.")
    for number, (name, entry) in enumerate(entries.items()):
        keypoints = entry.get("keypoints") if isinstance(entry, dict) else entry
        if not isinstance(name, str) or not isinstance(keypoints, np.ndarray):
            raise UserError(f"{source}: entry {number + 1} is not a clip's name with an array of keypoints.")
        np.save(folder / f"{number}.npy", keypoints)
        # Names are `id`, `split/id` or `fullFrame-210x260px/split/id/1/broadcast`.
        parts = PurePosixPath(name).parts
        at = next((i for i, part in enumerate(parts[:-1]) if part in SPLITS), None)
        for key in [name] if at is None else [name, parts[at + 1], f"{parts[at]}/{parts[at + 1]}"]:
            index[key] = f"{number}.npy"
    return index
