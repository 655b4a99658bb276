"""Pairs each reference with its hypothesis, for scoring."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from consign_jax.corpora.corpus import SPLIT_NAMES
from consign_jax.corpora.transcripts import Line, TranscriptFile, Transcripts
from consign_jax.errors import UserError, first_few
from consign_jax.files.keypoints import KEYPOINT_SUFFIXES
from consign_jax.files.video import VIDEO_SUFFIXES


class Pairing(NamedTuple):
    formats: tuple[str, str]
    hypotheses: dict[Line, str]  # This maps each reference to its hypothesis, or to "" if that is missing.
    missing: list[str]  # These are the ids of the references that have words but no hypothesis.


def pairings(
    reference: TranscriptFile | Transcripts,
    hypothesis: TranscriptFile | Transcripts,
    split: str | None = None,
    formats: Sequence[str | None] = (None, None),
) -> list[Pairing]:
    """Returns a pairing for each way to read and pair the two files. Raises UserError if there is none."""
    sides, found, errors = (reference, hypothesis), [], []
    choices = [
        x.formats(y) if isinstance(x, TranscriptFile) else [x.format] for x, y in zip(sides, formats, strict=True)
    ]

    def read(side: int, name: str) -> Transcripts:
        file = sides[side]
        return file.read(name) if isinstance(file, TranscriptFile) else file

    for side, file in enumerate(sides):
        if isinstance(file, TranscriptFile) and "lines" in choices[side] and not formats[side]:
            other = sides[1 - side]
            if "lines" not in choices[1 - side]:
                choices[side] = _by_shared_ids(file, read(1 - side, choices[1 - side][0])) or choices[side]
            elif isinstance(other, TranscriptFile) and not formats[1 - side] and _are_reordered(file, other):
                choices[side] = ["kaldi", "lines"]
    # If both files could have either of two formats, they are read in the same way.
    for names in zip(*choices, strict=True) if min(map(len, choices)) > 1 else itertools.product(*choices):
        try:
            found.append(_pair(_of_split(read(0, names[0]), split), read(1, names[1])))
        except UserError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def ambiguity(found: Sequence[Pairing], paths: str, flag: str) -> UserError:
    with_ids, without = (",".join(pairing.formats) for pairing in found[:2])
    return UserError(
        f"In {paths}, one word of each line may be an id, and the score depends on that. "
        f"If it is, give {flag} {with_ids}. If every word counts, give {flag} {without}."
    )


def _by_shared_ids(file: TranscriptFile, other: Transcripts) -> list[str]:
    """Returns a list of the one format in which most of the file's ids match the other file's, or an empty list."""
    for name in ("trn", "kaldi"):
        lines = [Line(0, "", identifier, file=identifier) for identifier in file.possible_ids(name)]
        if sum(map(bool, _matches(other.lines, lines))) > min(len(lines), len(other.lines)) / 2:
            return [name]
    return []


def _are_reordered(one: TranscriptFile, other: TranscriptFile) -> bool:
    """Returns whether both files start their lines with the same words in a different order, which suggests ids.

    Each of those words must start only one line of a file, and must appear nowhere else.
    """
    first, second = one.possible_ids("kaldi"), other.possible_ids("kaldi")
    if first == second or not sorted(first) == sorted(second) == sorted(set(first)):
        return False
    words = {word for file in (one, other) for line in file.read("kaldi").lines for word in line.text.split()}
    return bool(words) and not words & set(first)


def _of_split(references: Transcripts, split: str | None) -> Transcripts:
    lines = [x for x in references.lines if split is None or x.split == SPLIT_NAMES.get(split.lower(), split)]
    if not lines:
        raise UserError(f"{references.path} holds no references{f' in a {split} split' if split else ''}.")
    return references._replace(lines=lines)


def _pair(references: Transcripts, hypotheses: Transcripts) -> Pairing:
    """Pairs the lines by id if both sides have ids, and otherwise by their order."""
    formats = (references.format, hypotheses.format)
    if any(line.id is None for line in (*references.lines, *hypotheses.lines)):
        return Pairing(formats, _by_order(references, hypotheses), [])
    found: dict[Line, str] = {}
    strangers = []
    for line, match in zip(hypotheses.lines, _matches(references.lines, hypotheses.lines), strict=True):
        if match is None or match in found:
            strangers.append(f"row {line.row}: {line.id}")
        else:
            found[match] = line.text
    if strangers:
        raise UserError(
            f"{hypotheses.path}, read as {hypotheses.format}, has {len(strangers)} clips that match no reference of "
            f"their own in {references.path}:\n  {first_few(strangers)}"
        )
    splits = {line.split for line in found}
    if len(splits) > 1:
        raise UserError(f"{hypotheses.path} has clips from several splits of {references.path}. Score one at a time.")
    lines = [line for line in references.lines if not splits or line.split in splits]
    missing = [str(line.id) for line in lines if line.text and line not in found]
    return Pairing(formats, {line: found.get(line, "") for line in lines}, missing)


def _by_order(references: Transcripts, hypotheses: Transcripts) -> dict[Line, str]:
    # A CTM file leaves out the clips in which nothing was recognised, so its order says nothing.
    if "ctm" in (references.format, hypotheses.format):
        raise UserError(f"{references.path} and {hypotheses.path} cannot be paired: a CTM file needs ids in both.")
    count = min(len(references.lines), len(hypotheses.lines))
    if any(line.text.strip() or line.id for line in (*references.lines[count:], *hypotheses.lines[count:])):
        raise UserError(
            f"{references.path} has {len(references.lines)} sentences, but {hypotheses.path} has "
            f"{len(hypotheses.lines)}. They were read as {references.format} and {hypotheses.format}."
        )
    return {line: found.text for line, found in zip(references.lines, hypotheses.lines, strict=False)}


def _matches(references: Sequence[Line], hypotheses: Sequence[Line]) -> list[Line | None]:
    """Returns the reference that each hypothesis matches, or None where it has no single match.

    One matching rule is used for the whole file: the one that finds the most references, or the earliest in a tie.
    """

    def by_id(line: Line) -> list[str]:
        return [line.id or ""]

    rules: list[tuple[Callable[[Line], list[str]], Callable[[Line], list[str]]]] = [
        (by_id, by_id),
        (lambda line: _endings(line.file), lambda line: _endings(line.file or line.id)),
        (lambda line: _endings(line.id), lambda line: _endings(line.file or line.id)),
    ]

    def attempts() -> Iterator[list[Line | None]]:
        for reference_keys, hypothesis_keys in rules:
            index = defaultdict(list)
            for line in references:
                for key in filter(None, reference_keys(line)):
                    index[key].append(line)
            nearest = (next((index[key] for key in hypothesis_keys(line) if key in index), []) for line in hypotheses)
            yield (found := [lines[0] if len(lines) == 1 else None for lines in nearest])
            if all(found):
                return

    return max(attempts(), key=lambda found: len(set(found) - {None}))


def _endings(path: str | None) -> list[str]:
    """Returns the endings of a path, without a recording's suffix: `a/b/c.mp4` gives `a/b/c`, `b/c` and `c`."""
    stem, dot, suffix = (path or "").rpartition(".")
    is_recording = (dot + suffix).lower() in (*VIDEO_SUFFIXES, *KEYPOINT_SUFFIXES)
    parts = list(filter(None, re.split(r"[/\\]", stem if is_recording else path or "")))
    return ["/".join(parts[first:]) for first in range(len(parts))]
