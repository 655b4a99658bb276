"""Scores a model's outputs, and chooses its decoding settings."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from consign_jax.config import Decoding, DecodingConfig, ModelConfig
from consign_jax.corpora.corpus import Clip
from consign_jax.decoding.ensemble import Decoder, HeadOutputs, ensemble_rules
from consign_jax.metrics.wer import word_error_rate
from consign_jax.progress import progress_bar
from consign_jax.text.vocabulary import Vocabulary


class Scorer:
    """References are compared as text, so a gloss that the vocabulary lacks stays in them as an error."""

    def __init__(self, clips: Sequence[Clip], outputs: HeadOutputs, vocabulary: Vocabulary, model: ModelConfig) -> None:
        self._clips, self._vocabulary, self._model = clips, vocabulary, model
        self._decoder = Decoder(outputs, model.ensemble_heads)
        self._references = [clip.glosses for clip in clips]

    def hypotheses(self, decoding: Decoding) -> list[tuple[str, ...]]:
        return [self._vocabulary.decode(labels) for labels in self._decoder.decode(decoding)]

    def listing(self, decoding: Decoding) -> list[dict[str, str]]:
        return [
            {"id": clip.id, "signer": clip.signer, "reference": " ".join(clip.glosses), "gloss": " ".join(found)}
            for clip, found in zip(self._clips, self.hypotheses(decoding), strict=True)
        ]

    def score(self, decoding: Decoding) -> dict[str, Any]:
        return word_error_rate(self._references, self.hypotheses(decoding))

    def head_scores(self, decoding: Decoding) -> dict[str, dict[str, Any]]:
        """Each head alone, with the same search."""
        return {head: self.score(decoding.model_copy(update={"rule": head})) for head in self._model.all_heads}

    def report(self, decoding: Decoding) -> dict[str, Any]:
        by_signer = defaultdict(list)
        for clip, hypothesis in zip(self._clips, self.hypotheses(decoding), strict=True):
            if clip.signer:
                by_signer[clip.signer].append((clip.glosses, hypothesis))
        signers = {signer: word_error_rate(*zip(*by_signer[signer], strict=True)) for signer in sorted(by_signer)}
        return {**self.score(decoding), "heads": self.head_scores(decoding), "signers": signers}

    def sweep(self, config: DecodingConfig) -> dict[Decoding, float]:
        """The WER of every setting, in the order that ties should go: robust rules, then plain and cheap searches."""
        grid = itertools.product(
            ensemble_rules(self._model.ensemble_heads), sorted(config.length_penalties), sorted(config.beam_widths)
        )
        settings = [Decoding(rule=rule, beam_width=width, length_penalty=penalty) for rule, penalty, width in grid]
        with progress_bar(iterable=settings, desc="tune decoding", leave=False) as bar:
            return {decoding: self.score(decoding)["wer"] for decoding in bar}
