"""Finds the recordings, signers and sentences that a corpus's splits share. Shared recordings make scores wrong."""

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

# Spans that overlap by at most this many seconds count as touching, and not as overlapping.
_ROUNDING = 0.002
_LABELS: dict[str, Callable[[Clip], Hashable]] = {
    "signer": lambda clip: clip.signer,
    "sentence": lambda clip: clip.glosses or clip.text,
}


def leak_warnings(corpus: Corpus) -> list[str]:
    return [_describe(corpus, *key, clips) for key, clips in _shared(corpus).items() if clips]


def overlap(corpus: Corpus) -> dict[str, dict[str, int]]:
    """Counts the clips of dev and of test, and how many of them share a file, a signer or a sentence with train."""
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
    """Leaves out the dev clips that share a recording with train, unless that would leave dev empty.

    This is meant for a dev split that was held out at random.
    """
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
    """Maps `(kind, first, second)` to the clips of split `second` that share something with a clip of split `first`.

    The kind says what they share: a "file", a "signer" or a "sentence".
    """
    by_split, names, shared = {split: corpus.split(split) for split in SPLITS}, _recording_names(corpus.clips), {}
    for first, second in combinations(SPLITS, 2):
        shared["file", first, second] = list(_overlapping(by_split[first], by_split[second], names))
        for kind, label in _LABELS.items():
            known = set(filter(None, map(label, by_split[first])))
            shared[kind, first, second] = [clip for clip in by_split[second] if label(clip) in known]
    return shared


def _recording_names(clips: Sequence[Clip]) -> Callable[[Clip], list[Hashable]]:
    """Returns a function that lists the keys by which a clip's recording is recognised in other clips.

    The keys are the paths of the clip's files, and a digest of its first file, which reveals copies. To save reading,
    the digest is computed only if another split has a file of the same size.
    """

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
    """Yields the clips of `second` that share a part of a recording with a clip of `first`."""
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
    """Returns the spans' starts in order, and the latest end among the first 0, 1, 2, ... of those spans."""
    starts, ends = zip(*sorted(spans), strict=True)
    return list(starts), list(accumulate(ends, max, initial=-math.inf))
