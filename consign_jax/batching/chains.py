"""Chains training clips: single signs into sentences, and sentences into longer recordings.

With the first, a dictionary alone can train a continuous recogniser. Without the second, a model learns where in a clip
each gloss comes, and drops many glosses of a recording that has several sentences.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from consign_jax.batching.cache import PreparedClips
from consign_jax.config import AugmentConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.recordings.records import Record

# A signer does not rest between the signs of a sentence. Where two signs meet, each loses up to this share of its
# frames, in which the hands rose or sank.
_MOST_TRIMMED = 0.25
# The keypoints glide from one sign to the next for this many seconds. A jump would give the boundary away.
_GLIDE_SECONDS = 0.12


class _Link(NamedTuple):
    clip: int
    frames: slice


class ChainedClips:
    """The training clips of all epochs. In each epoch, every clip is part of exactly one chain.

    A chain has clips of one signer, which are up to `augment.chain` single signs or up to `augment.join` sentences. It
    fits a row even when it is stretched.
    """

    def __init__(self, source: PreparedClips, augment: AugmentConfig, row_frames: int, epochs: int, seed: int) -> None:
        self._source, self._glide = source, round(_GLIDE_SECONDS * source.preprocessing.fps)
        self._chains: list[list[_Link]] = []
        self.by_epoch: list[range] = []  # the numbers of each epoch's chains
        self._whole_lengths, longest = source.lengths, int(row_frames / augment.stretch[1])
        for epoch in range(epochs):
            random, first = np.random.default_rng([seed, epoch, 1]), len(self._chains)
            self._chains += (self._links(group, random) for group in self._groups(augment, longest, random))
            self.by_epoch.append(range(first, len(self._chains)))
        self.lengths = [
            sum(link.frames.stop - link.frames.start + self._glide for link in chain) - self._glide
            for chain in self._chains
        ]
        self.clips = tuple(
            replace(source.clips[chain[0].clip], glosses=sum((source.clips[link.clip].glosses for link in chain), ()))
            for chain in self._chains
        )

    def __len__(self) -> int:
        return len(self._chains)

    def __getitem__(self, index: int) -> Record:
        records = [(self._source[clip], frames) for clip, frames in self._chains[index]]
        names = [name for name in ("points", "joints", "features") if getattr(records[0][0], name) is not None]
        arrays = {name: self._glided([getattr(record, name)[frames] for record, frames in records]) for name in names}
        images = [record.frames[frames] for record, frames in records if record.frames is not None]
        held = [image for part in images for image in part + part[-1:] * self._glide]
        return Record(self.lengths[index], held[: self.lengths[index]] or None, **arrays)

    def _glided(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        joined = [parts[0]]
        for part in parts[1:]:
            joined += [np.linspace(joined[-1][-1], part[0], self._glide + 2, dtype=part.dtype)[1:-1], part]
        return np.concatenate(joined)

    def _groups(self, augment: AugmentConfig, longest: int, random: np.random.Generator) -> Iterator[list[int]]:
        clips, lengths, alike = self._source.clips, self._whole_lengths, defaultdict(list)
        for index in random.permutation(len(clips)).tolist():
            alike[clips[index].signer, _is_sign(clips[index])].append(index)
        for waiting in alike.values():
            most = _most_in_a_chain(clips[waiting[0]], augment)
            while waiting:
                group, size = [waiting.pop()], random.integers(1, most + 1)
                while waiting and len(group) < size and sum(lengths[i] for i in (*group, waiting[-1])) <= longest:
                    group.append(waiting.pop())
                yield group

    def _links(self, group: Sequence[int], random: np.random.Generator) -> list[_Link]:
        shares = random.uniform(0, _MOST_TRIMMED * _is_sign(self._source.clips[group[0]]), (len(group), 2))
        shares[0, 0] = shares[-1, 1] = 0
        lengths = (self._whole_lengths[clip] for clip in group)
        return [
            _Link(clip, slice(int(start * length), length - int(end * length)))
            for clip, length, (start, end) in zip(group, lengths, shares, strict=True)
        ]


def _is_sign(clip: Clip) -> bool:
    return len(clip.glosses) == 1


def _most_in_a_chain(clip: Clip, augment: AugmentConfig) -> int:
    return augment.chain if _is_sign(clip) else augment.join


def training_clips(
    train: PreparedClips, augment: AugmentConfig, row_frames: int, epochs: int, seed: int
) -> tuple[PreparedClips | ChainedClips, list[range]]:
    """Returns the clips to train on, and the numbers of those that each epoch has."""
    if all(_most_in_a_chain(clip, augment) == 1 for clip in train.clips):
        return train, [range(len(train))] * epochs
    chained = ChainedClips(train, augment, row_frames, epochs, seed)
    return chained, chained.by_epoch
