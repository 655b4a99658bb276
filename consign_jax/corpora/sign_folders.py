"""Reads a dictionary of signs: a folder with a subfolder of recordings for each sign."""

import unicodedata
from pathlib import Path

from consign_jax.corpora.corpus import SPLIT_NAMES, Clip, Corpus
from consign_jax.corpora.gloss_cells import one_gloss
from consign_jax.corpora.problems import Place
from consign_jax.errors import UserError, first_few
from consign_jax.files.folders import keypoint_files, recordings_in
from consign_jax.progress import log

_LAYOUT = "A dictionary has its recordings in SIGN/, in train/SIGN/ and test/SIGN/, or in CATEGORY/SIGN/."


def read(top: Path) -> Corpus | None:
    """Returns the corpus, or None if the folder is not laid out as a dictionary."""
    videos = {file.relative_to(top) for file in recordings_in(top) if file != top}
    arrays = {_name(top, file.relative_to(top)): file for file in keypoint_files(top) if file != top}
    paths = sorted(videos or (file.relative_to(top) for file in arrays.values()))
    signs = {path.parent.name.casefold() for path in paths} - {""}
    if len(signs) < 2 or signs <= SPLIT_NAMES.keys() or min(len(path.parts) for path in paths) > 3:
        return None
    if odd := [path for path in paths if len(path.parts) != len(paths[0].parts)]:
        raise UserError(f"{top / paths[0]} and {top / odd[0]} do not lie equally deep. {_LAYOUT}")
    if videos and (alone := sorted(arrays.keys() - {_name(top, path) for path in paths})):
        raise UserError(
            f"{top} holds videos, and keypoints with no video of the same name beside them: {first_few(alone)}."
        )
    groups = {path.parts[0].lower() for path in paths if len(path.parts) == 3}
    if groups & SPLIT_NAMES.keys() and (others := sorted(groups - SPLIT_NAMES.keys())):
        raise UserError(f"{top} holds folders that are named after splits, and also {first_few(others)}. {_LAYOUT}")

    spellings: dict[str, tuple[str, ...]] = {}
    clips = []
    for path in paths:
        sign = unicodedata.normalize("NFC", path.parent.name)
        clips.append(
            Clip(
                id=path.as_posix(),
                video=top / path if videos else None,
                keypoints=arrays.get(_name(top, path)),
                glosses=spellings.setdefault(sign.casefold(), one_gloss(sign)),
                split=SPLIT_NAMES.get(path.parts[0].lower(), "train") if groups else "train",
                place=Place(table=path.as_posix()),
            )
        )
    named = first_few([gloss for glosses in spellings.values() for gloss in glosses])
    choice = f"each folder is taken as one sign: {named}"
    log.info(f"{top}: {choice}")
    return Corpus(top, tuple(clips), choices=(choice,), is_dictionary=True)


def _name(top: Path, path: Path) -> str:
    return (path if (top / path).is_dir() else path.with_suffix("")).as_posix()
