"""Scores a model's outputs, and chooses its decoding settings."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from consign_jax.config import Decoding, DecodingConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.decoding.ensemble import Decoder, ensemble_rules
from consign_jax.metrics.wer import word_error_rate
from consign_jax.progress import progress_bar
from consign_jax.text.vocabulary import Vocabulary


class Scorer:
    """References are compared as text, so a gloss that the vocabulary lacks stays in them as an error."""

    def __init__(self, clips: Sequence[Clip], decoder: Decoder, vocabulary: Vocabulary, protocol: str) -> None:
        self._clips, self._decoder, self._vocabulary, self._protocol = clips, decoder, vocabulary, protocol

    def hypotheses(self, decoding: Decoding) -> list[tuple[str, ...]]:
        return [self._vocabulary.decode(labels) for labels in self._decoder.decode(decoding)]

    def listing(self, decoding: Decoding) -> list[dict[str, str]]:
        return [
            {"id": clip.id, "signer": clip.signer, "reference": " ".join(clip.glosses), "gloss": " ".join(found)}
            for clip, found in zip(self._clips, self.hypotheses(decoding), strict=True)
        ]

    def score(self, decoding: Decoding) -> dict[str, Any]:
        return word_error_rate([clip.glosses for clip in self._clips], self.hypotheses(decoding), self._protocol)

    def head_scores(self, decoding: Decoding) -> dict[str, dict[str, Any]]:
        """Each head alone, with the same search."""
        return {head: self.score(decoding.model_copy(update={"rule": head})) for head in self._decoder.heads}

    def report(self, decoding: Decoding, without_lm: Decoding | None = None) -> dict[str, Any]:
        by_signer: dict[str, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
        for clip, hypothesis in zip(self._clips, self.hypotheses(decoding), strict=True):
            by_signer[clip.signer][0].append(clip.glosses)
            by_signer[clip.signer][1].append(hypothesis)
        signers = {name: word_error_rate(*by_signer[name], self._protocol) for name in sorted(by_signer) if name}
        report = {**self.score(decoding), "heads": self.head_scores(decoding), "signers": signers}
        return report | ({"without_lm": self.score(without_lm)} if without_lm else {})

    def sweep(self, config: DecodingConfig) -> dict[Decoding, float]:
        """The WER of every setting, in the order that ties should go: robust rules, then plain and cheap searches."""
        grid = itertools.product(
            ensemble_rules(self._decoder.ensemble),
            sorted({0.0, *config.lm_weights}) if config.lm_order else [0.0],
            sorted(config.length_penalties),
            sorted(config.beam_widths),
        )
        settings = [
            Decoding(rule=rule, beam_width=width, length_penalty=penalty, lm_weight=weight)
            for rule, weight, penalty, width in grid
            if width or not weight
        ]
        with progress_bar(iterable=settings, desc="tune decoding", leave=False) as bar:
            return {decoding: self.score(decoding)["wer"] for decoding in bar}
