"""What the splits of a corpus share: recordings, which make a score wrong, and signers and sentences."""

import functools
import math
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, combinations
from pathlib import Path

from consign_jax.corpora.corpus import SPLITS, Clip, Corpus
from consign_jax.errors import UserError, first_few, listing
from consign_jax.files.folders import content_digest, telling_files
from consign_jax.files.video import Span

# Spans that overlap by no more seconds than this only touch.
_ROUNDING = 0.002
_LABELS: dict[str, Callable[[Clip], Hashable]] = {
    "signer": lambda clip: clip.signer,
    "sentence": lambda clip: clip.glosses or clip.text,
}


def leak_warnings(corpus: Corpus) -> list[str]:
    return [_describe(corpus, *key, clips) for key, clips in _shared(corpus).items() if clips]


def overlap(corpus: Corpus) -> dict[str, dict[str, int]]:
    """For dev and test: their clips, and how many have a file, a signer or a sentence that train has too."""
    shared = _shared(corpus)
    return {
        split: {"clips": len(clips), **{kind: len(shared[kind, "train", split]) for kind in ("file", *_LABELS)}}
        for split in SPLITS[1:]
        if (clips := corpus.split(split))
    }


def refuse_leaks(corpus: Corpus) -> None:
    if lines := [
        _describe(corpus, *key, clips) for key, clips in _shared(corpus).items() if clips and key[0] == "file"
    ]:
        raise UserError(
            f"{corpus.source} has the same recording in two splits, as one file, a copy or overlapping spans:\n"
            f"{listing(lines)}\nIts scores would be too good. Move those clips, or give --config.data.allow_leaks=True."
        )


def without_dev_leaks(corpus: Corpus) -> Corpus:
    """For a dev split that was held out by chance: its clips that share a recording with train are left out."""
    leaked = set(_shared(corpus)["file", "train", "dev"])
    if len(leaked) in (0, len(corpus.split("dev"))):
        return corpus
    kept = replace(corpus, clips=tuple(clip for clip in corpus.clips if clip not in leaked))
    return kept.with_notes([f"left out {len(leaked)} held-out dev clips that share a recording with train"])


def _describe(corpus: Corpus, kind: str, first: str, second: str, clips: Sequence[Clip]) -> str:
    names = sorted({clip.signer if kind == "signer" else clip.id for clip in clips})
    count = f"{len(clips)} of {len(corpus.split(second))} {second} clips"
    return f"leak: {count} have the same {kind} as a {first} clip: {first_few(names)}"


def _shared(corpus: Corpus) -> dict[tuple[str, str, str], list[Clip]]:
    """By a kind and two splits: the second's clips that have the same as one of the first's."""
    by_split, names, shared = {split: corpus.split(split) for split in SPLITS}, _recording_names(corpus.clips), {}
    for first, second in combinations(SPLITS, 2):
        shared["file", first, second] = list(_overlapping(by_split[first], by_split[second], names))
        for kind, label in _LABELS.items():
            known = set(filter(None, map(label, by_split[first])))
            shared[kind, first, second] = [clip for clip in by_split[second] if label(clip) in known]
    return shared


def _recording_names(clips: Sequence[Clip]) -> Callable[[Clip], list[Hashable]]:
    """A clip's files by their paths, and its first by its content. Only a file of another split's size is read."""

    @functools.cache
    def size(file: Path) -> Hashable:
        with suppress(UserError, OSError, ValueError):
            count, files = telling_files(file)
            return (count, *(x.stat().st_size for x in files))
        return None

    def main_file(clip: Clip) -> Path | None:
        return next(filter(size, clip.files), None)

    splits_by_size = defaultdict(set)
    for clip in clips:
        if file := main_file(clip):
            splits_by_size[size(file)].add(clip.split)
    digest, resolved = functools.cache(content_digest), functools.cache(Path.resolve)

    def names(clip: Clip) -> list[Hashable]:
        file = main_file(clip)
        content = [digest(file)] if file and len(splits_by_size[size(file)]) > 1 and os.access(file, os.R_OK) else []
        return [*(resolved(x) for x in clip.files if size(x)), *content]

    return names


def _overlapping(
    first: Sequence[Clip], second: Sequence[Clip], names: Callable[[Clip], list[Hashable]]
) -> Iterator[Clip]:
    """The clips of `second` that share some of a recording with one of `first`."""
    spans = defaultdict(list)
    for clip in first if second else ():
        for name in names(clip):
            spans[name].append(clip.span)
    reaches = {name: _reaches(found) for name, found in spans.items()}
    for clip in second:
        found = (reaches[name] for name in names(clip) if name in reaches)
        if any(
            furthest[bisect_left(starts, clip.span.end - _ROUNDING)] > clip.span.start + _ROUNDING
            for starts, furthest in found
        ):
            yield clip


def _reaches(spans: list[Span]) -> tuple[list[float], list[float]]:
    """The starts in order, and how far the first 0, 1, 2, ... of those spans reach."""
    starts, ends = zip(*sorted(spans), strict=True)
    return list(starts), list(accumulate(ends, max, initial=-math.inf))
