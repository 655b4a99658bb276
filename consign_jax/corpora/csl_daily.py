"""Reads CSL-Daily from the folders that its archives unpack to."""

from pathlib import Path
from typing import Any

from consign_jax.corpora.corpus import SPLIT_NAMES, Clip, Corpus
from consign_jax.corpora.problems import Place, Problem
from consign_jax.errors import UserError, first_few
from consign_jax.files.pickles import load_pickle
from consign_jax.files.text import read_lines
from consign_jax.text.vocabulary import split_glosses

_LABELS, _SPLITS = "sentence_label/csl2020ct_v2.pkl", "sentence_label/split_1.txt"
_FRAMES = ("sentence/frames_512x512", "sentence_frames-512x512/frames_512x512", "frames_512x512")
_FPS, _FRAME_SIZE = 30.0, (512, 512)


def is_at(folder: Path) -> bool:
    return (folder / _LABELS).is_file()


def read(folder: Path) -> Corpus:
    """Reads the clips that are in both the split file and the labels, which disagree on one or two as distributed."""
    labels = _read_labels(folder / _LABELS)
    frames = next((folder / name for name in _FRAMES if (folder / name).is_dir()), folder / _FRAMES[0])
    clips, problems, unlabelled = [], [], []
    for number, line in enumerate(read_lines(folder / _SPLITS)[1:], start=2):
        name, _, split = map(str.strip, line.partition("|"))
        place = Place(number, Path(_SPLITS).name)
        if name and split not in SPLIT_NAMES:
            problems.append(Problem(place, f"the split is {split!r}, not train, dev or test"))
        elif name in labels:
            stated: dict[str, Any] = {"place": place, "fps": _FPS, "frame_size": _FRAME_SIZE}
            clips.append(Clip(name, frames / name, None, *labels[name], SPLIT_NAMES[split], **stated))
        elif name:
            unlabelled.append(name)
    unlisted = sorted(labels.keys() - {clip.id for clip in clips})
    notes = [
        f"left out {len(names)} clips that {cause}: {first_few(names)}"
        for names, cause in ((unlabelled, "have no labels"), (unlisted, "are in no split"))
        if names
    ]
    return Corpus(folder, tuple(clips), tuple(problems), "sclite", tuple(notes))


def _read_labels(file: Path) -> dict[str, tuple[tuple[str, ...], str, str]]:
    """Returns each clip's glosses, text and signer, keyed by the clip's name."""
    try:
        return {
            clip["name"]: (
                split_glosses(" ".join(clip["label_gloss"])),
                "".join(clip["label_char"]),
                str(clip["signer"]),
            )
            for clip in load_pickle(file)["info"]
        }
    except (KeyError, TypeError, IndexError) as error:
        raise UserError(f"{file} does not have the layout of CSL-Daily's labels ({error!r}).") from error
