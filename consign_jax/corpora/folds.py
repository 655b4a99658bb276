"""Divides a corpus into the folds of a cross-validation."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from natsort import natsorted

from consign_jax.config import FoldConfig
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.errors import UserError, first_few

_GROUP_OF: dict[str, Callable[[Clip], str]] = {
    "signer": lambda clip: clip.signer,
    "sentence": lambda clip: " ".join(clip.glosses) or clip.text,
    "clip": lambda clip: clip.id,
}
_USUAL_FOLDS = 5


def held_out_groups(corpus: Corpus, config: FoldConfig) -> list[list[str]]:
    """Returns the signers, sentences or clips that each fold tests on. They depend on no seed.

    By default, each signer is a fold. Otherwise the largest groups are dealt out first, each to the smallest fold.
    """
    assert config.by is not None
    clips = corpus.only(*config.splits).clips
    if unnamed := [str(clip) for clip in clips if not _GROUP_OF[config.by](clip)]:
        raise UserError(
            f"{len(unnamed)} of {len(clips)} clips of {corpus.source} name no {config.by}: {first_few(unnamed)}. "
            "Name them, or cross-validate with --by clip."
        )
    sizes = Counter(map(_GROUP_OF[config.by], clips))
    count = config.count or (len(sizes) if config.by == "signer" else _USUAL_FOLDS)
    if len(sizes) < max(2, count):
        raise UserError(f"{max(2, count)} folds by {config.by} need as many, and {corpus.source} has {len(sizes)}.")
    if count == len(sizes):
        return [[group] for group in natsorted(sizes)]
    folds: list[list[str]] = [[] for _ in range(count)]
    totals = [0] * count
    for group in sorted(sizes, key=lambda group: (-sizes[group], hashlib.sha256(group.encode()).digest())):
        smallest = totals.index(min(totals))
        folds[smallest].append(group)
        totals[smallest] += sizes[group]
    return list(map(natsorted, folds))


def with_fold(corpus: Corpus, config: FoldConfig) -> Corpus:
    """Returns the corpus with the config's fold as its test split, and all other clips as its train split."""
    if config.by is None:
        return corpus
    folds, corpus = held_out_groups(corpus, config), corpus.only(*config.splits)
    if config.number > len(folds):
        raise UserError(f"data.fold.number is {config.number}, and there are {len(folds)} folds.")
    tested, group_of = set(folds[config.number - 1]), _GROUP_OF[config.by]
    return replace(
        corpus,
        clips=tuple(replace(clip, split="test" if group_of(clip) in tested else "train") for clip in corpus.clips),
    )
