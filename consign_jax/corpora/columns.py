"""Matches a table's columns to the ones that we read, whether they have our names or other names."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from consign_jax.corpora.corpus import SPLIT_NAMES
from consign_jax.errors import UserError, option
from consign_jax.text.names import name_words

COLUMNS = (
    *("id", "video", "keypoints", "gloss", "text", "signer", "split", "start", "end"),
    *("features", "feature_stride", "fps", "file"),
)
_OTHER_WORDS = {
    "video": "videos clip recording movie",
    "keypoints": "keypoint landmarks pose skeleton",
    "features": "feature",
    "gloss": "glosses glosa glosas orth annotation",
    "text": "translation sentence transcript caption",
    "signer": "speaker participant subject performer person informant",
    "split": "subset set partition",
    "start": "begin onset",
    "end": "stop finish offset",
    "fps": "framerate",
}
_MEANINGS = {word: column for column, words in _OTHER_WORDS.items() for word in (column, *words.split())}
_SECONDS, _MILLISECONDS, _FILE = {"t", "time", "s", "sec", "secs", "seconds"}, {"ms", "msec"}, {"path", "file", "name"}
# These words may stand beside a column's word without changing its meaning, as "path" does in `video_path`.
_PLAIN_WORDS = {
    **dict.fromkeys(("video", "keypoints", "features"), _FILE | {"filename"}),
    **dict.fromkeys(("start", "end"), _SECONDS | _MILLISECONDS),
    "signer": {"id", "name"},
    "gloss": {"sequence", "label", "labels"},
}
# Each of these words may mean something else in a table of clips, so it is never taken as a sure match.
_DOUBTFUL = {"clip", "recording", "pose", "feature", "annotation", "subject", "set", "offset"}
_LOOSE_MEANINGS = {"from": "start", "to": "end", "duration": "end", "fold": "split", "label": "gloss", "path": "video"}
# A possible match for one of these columns is an error, because ignoring it would give a clip the wrong frames, or
# train on a clip that is meant for testing.
_DECISIVE = ("start", "end", "split")


class Columns(NamedTuple):
    theirs: dict[str, str]  # This maps our name for a column to the table's name for it.
    notes: list[str]

    def in_milliseconds(self, column: str) -> bool:
        return bool(_MILLISECONDS & set(name_words(self.theirs.get(column, ""))))


def is_known(name: str) -> bool:
    return name in COLUMNS or _sure_meaning(name) is not None


def choose_columns(names: Sequence[str], values: Callable[[str], set[str]], named: Mapping[str, str]) -> Columns:
    """Decides which of the table's columns, called `names`, stands for each of ours.

    `values` returns the cells of a column. `named` holds the user's own choices, which take priority. A choice of ""
    means that no column is used.
    """
    for ours, theirs in named.items():
        if ours not in COLUMNS:
            raise UserError(f"{option('columns')} names {ours!r}, which is none of {', '.join(COLUMNS[:-1])}")
        if theirs and theirs not in names:
            raise UserError(f"there is no column {theirs!r}, only {', '.join(filter(None, names))}")
    chosen = {name: name for name in names if name in COLUMNS and name not in named.values()} | dict(named)
    spare = [name for name in dict.fromkeys(names) if name not in COLUMNS and name not in chosen.values()]
    sure = {name: "split" if _are_splits(values(name)) else _sure_meaning(name) for name in spare if values(name)}
    notes = []
    for ours in COLUMNS:
        alike = [name for name, meaning in sure.items() if (meaning or _possible_meaning(name)) == ours]
        certain = [name for name in alike if sure[name]]
        if ours not in chosen and len(certain) == 1:
            chosen[ours] = certain[0]
            notes.append(f"the column {certain[0]!r} is taken as {ours!r}")
        if ours in named or not (others := [name for name in alike if name != chosen.get(ours)]):
            continue
        remedy = f"{option('columns')} {ours}={others[0]}"
        if ours not in chosen and ours in _DECISIVE:
            unit = "" if ours == "split" else " and it holds times, not frames or lengths"
            raise UserError(
                f"the column {others[0]!r} looks like {ours!r}. If it is{unit}, give {remedy}. "
                f"To go without it, give {option('columns')} {ours}="
            )
        notes.append(f"not used: the column {', '.join(map(repr, others))}. To read it as {ours!r}, give {remedy}")
    return Columns({ours: theirs for ours, theirs in chosen.items() if theirs}, notes)


def _are_splits(cells: set[str]) -> bool:
    return {cell.lower() for cell in cells} <= SPLIT_NAMES.keys()


def _sure_meaning(name: str) -> str | None:
    words = set(name_words(name))
    for word in words & _MEANINGS.keys() - _DOUBTFUL:
        if words - {word} <= _PLAIN_WORDS.get(_MEANINGS[word], set()):
            return _MEANINGS[word]
    return None


def _possible_meaning(name: str) -> str | None:
    words, meanings = name_words(name), _MEANINGS | _LOOSE_MEANINGS
    found = [_MEANINGS[word] for word in words if word in _MEANINGS]
    close = difflib.get_close_matches("".join(word for word in words if word not in _SECONDS), meanings, 1, 0.8)
    return min(found or [meanings[word] for word in close], key=lambda ours: ours not in _DECISIVE, default=None)
