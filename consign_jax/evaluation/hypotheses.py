"""Decodes each clip of a corpus with a model, under any number of decoding settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from consign_jax.batching.cache import PreparedClips
from consign_jax.config import Decoding, TextDecoding
from consign_jax.decoding.isolated import likeliest_glosses
from consign_jax.inference.continuous import Passage
from consign_jax.inference.network import Network
from consign_jax.inference.passages import read_clips
from consign_jax.inference.translation import TranslatedText
from consign_jax.progress import progress_bar
from consign_jax.text.cleanup import merged
from consign_jax.types import FEATURES

# A row is one clip's line in a file of a workdir's `hypotheses/` folder.
Row = Mapping[str, Any]


class Hypotheses:
    """Holds a model's hypotheses for each clip, under each of the given decoding settings.

    The network runs once, on a few clips at a time, and only what is decoded from its outputs is kept.
    """

    def __init__(
        self, network: Network, prepared: PreparedClips, decodings: Sequence[Decoding], searches: Sequence[TextDecoding]
    ) -> None:
        self._network, self._clips, model = network, prepared.clips, network.card.architecture
        self.has_glosses = bool(decodings) and any(clip.glosses for clip in self._clips)
        self.has_text = model.translator is not None and any(clip.text for clip in self._clips)
        self._labels: dict[Decoding, list[tuple[int, ...]]] = {x: [] for x in decodings if self.has_glosses}
        self._texts: dict[TextDecoding, list[list[TranslatedText]]] = {x: [] for x in searches if self.has_text}
        # If every clip has one gloss, this holds the five likeliest for each clip, under each decoding rule.
        is_isolated = all(len(clip.glosses) == 1 for clip in self._clips)
        self._top5: dict[str, list[tuple[int, ...]]] = {x.rule: [] for x in self._labels if is_isolated}
        self.without_signing: list[str] = []
        heads = model.all_heads if self.has_glosses else ()
        with progress_bar(desc="decode", unit="clip", total=len(prepared), leave=False) as bar:
            for part in prepared.in_parts(network.frames_at_once([*heads, FEATURES])):
                by_clip = read_clips(network, part, heads, self.has_text)
                self.without_signing += [clip.id for clip, found in zip(part.clips, by_clip, strict=True) if not found]
                self._decode_glosses([[x for x in found if x.outputs.keys() - {FEATURES}] for found in by_clip], heads)
                self._decode_texts([[x for x in found if FEATURES in x.outputs] for found in by_clip])
                del by_clip
                bar.update(len(part))

    def rows(self, decoding: Decoding | None = None, search: TextDecoding | None = None) -> list[Row]:
        rows: list[Any] = [{"id": clip.id, "signer": clip.signer} for clip in self._clips]
        if decoding and self.has_glosses:
            for row, clip, labels in zip(rows, self._clips, self._labels[decoding], strict=True):
                glosses = merged(self._network.glosses.decode(labels), self._network.card.protocol)
                row |= {"reference": " ".join(clip.glosses), "gloss": " ".join(glosses)}
            for row, labels in zip(rows, self._top5.get(decoding.rule, ()), strict=False):
                row["top5"] = self._network.glosses.decode(labels)
        if search and self.has_text:
            for row, clip, sentences in zip(rows, self._clips, self._texts[search], strict=True):
                text = " ".join(sentence.text for sentence in sentences if sentence.text)
                row |= {"reference_text": clip.text, "text": text, "cut": any(sentence.cut for sentence in sentences)}
        return rows

    def _decode_glosses(self, by_clip: list[list[Passage]], heads: Sequence[str]) -> None:
        decoder = self._network.gloss_decoder({head: [x.outputs[head] for xs in by_clip for x in xs] for head in heads})
        for decoding, labels in self._labels.items():
            found = iter(decoder.decode(decoding))
            labels += [tuple(label for _ in passages for label in next(found)) for passages in by_clip]
        for rule, ranked in self._top5.items():
            log_probs = iter(decoder.log_probs(rule))
            for passages in by_clip:
                steps = [next(log_probs) for _ in passages]
                ranked.append(likeliest_glosses(np.concatenate(steps), 5) if steps else ())

    def _decode_texts(self, by_clip: list[list[Passage]]) -> None:
        if not self._texts:
            return
        searcher = self._network.text_search([x.outputs[FEATURES] for passages in by_clip for x in passages])
        # The largest length penalty comes first, because its search is reused for the other penalties at that width.
        for search in sorted(self._texts, key=lambda search: -search.length_penalty):
            found = iter(searcher.decode(search))
            self._texts[search] += [[next(found) for _ in passages] for passages in by_clip]
