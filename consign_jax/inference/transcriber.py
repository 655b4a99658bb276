"""Decodes the passages of one recording into its transcript."""

from collections.abc import Iterable
from dataclasses import replace

from consign_jax.inference.alternatives import Alternative, followed_by, ranked
from consign_jax.inference.continuous import Passage
from consign_jax.inference.network import Network
from consign_jax.inference.transcript import TimedGloss, TimedSentence, Transcript, find_spikes, time_glosses
from consign_jax.progress import log
from consign_jax.text.cleanup import repeat_finder
from consign_jax.types import FEATURES


class Transcriber:
    """Builds a transcript from passages, with an n-best list of up to `alternatives` entries.

    The search behind that list is made at least that wide, and the transcript is the list's first entry.
    """

    def __init__(self, network: Network, alternatives: int = 0) -> None:
        self._network, self._card, self._count = network, network.card, alternatives
        self._translates = self._card.architecture.translator is not None
        self._glosses: list[TimedGloss] = []
        self._is_repeat = repeat_finder(self._card.protocol)
        self._sentences: list[TimedSentence] = []
        self._alternatives = [Alternative((), "" if self._translates else None, 0.0)][:alternatives]

    def add(self, passages: Iterable[Passage]) -> "Transcriber":
        for passage in passages:
            if passage.outputs.keys() - {FEATURES}:
                self._add_glosses(passage)
            if FEATURES in passage.outputs:
                self._add_sentence(passage)
        return self

    def transcript(self, name: str, notes: tuple[str, ...] = ()) -> Transcript:
        sentences = tuple(sorted(self._sentences, key=lambda sentence: sentence.start)) if self._translates else None
        return Transcript(name, tuple(self._glosses), sentences, notes, tuple(self._alternatives))

    def _add_glosses(self, passage: Passage) -> None:
        card, settings = self._card, self._card.decoding
        assert settings is not None
        count = 0 if self._translates else self._count
        decoder = self._network.gloss_decoder({head: [passage.outputs[head]] for head in card.search_heads})
        [found] = decoder.candidates(settings.rule, max(settings.beam_width, count), settings.lm_weight)
        best, [log_probs] = ranked(found, settings.length_penalty, count or 1), decoder.log_probs(settings.rule)
        for timed in time_glosses(find_spikes(best[0].labels, log_probs), card, passage.start, passage.frames):
            if not self._is_repeat(timed.gloss):
                self._glosses.append(timed)
            elif self._glosses[-1].end == timed.start:
                self._glosses[-1] = replace(self._glosses[-1], end=timed.end)
        if count:
            readings = [Alternative(self._network.glosses.decode(labels), None, score) for labels, score in best]
            self._alternatives = followed_by(self._alternatives, readings, count, card.protocol)

    def _add_sentence(self, passage: Passage) -> None:
        card, start, encoded = self._card, passage.start, passage.outputs[FEATURES]
        times = round(start, 3), round(start + passage.frames / card.preprocessing.fps, 3)
        if not len(encoded):
            self._sentences.append(TimedSentence("", *times))
            return
        search, (width, penalty) = self._network.text_search([encoded]), card.text_decoding.model_dump().values()
        [found] = search.candidates(max(width, self._count), penalty, self._count or 1)
        best = [(search.translated(labels), score) for labels, score in ranked(found, penalty, self._count or 1)]
        if best[0][0].cut:
            log.warning(f"the translation at {start:.1f} s was cut at {card.token_limit} tokens, the model's limit")
        self._sentences.append(TimedSentence(best[0][0].text, *times, best[0][0].cut))
        readings = [Alternative((), translated.text, score) for translated, score in best]
        self._alternatives = followed_by(self._alternatives, readings, self._count)
