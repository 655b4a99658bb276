"""Scores a model's outputs, and chooses its decoding settings."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from consign_jax.batching.cache import PreparedClips
from consign_jax.config import Decoding, DecodingConfig, TextDecoding
from consign_jax.decoding.ensemble import ensemble_rules
from consign_jax.errors import first_few
from consign_jax.evaluation.hypotheses import Hypotheses, Row
from consign_jax.inference.network import Network
from consign_jax.metrics.translation import translation_scores
from consign_jax.metrics.wer import edit_counts, word_error_rate
from consign_jax.progress import log


def score_rows(rows: Sequence[Row], protocol: str) -> dict[str, Any]:
    """Returns WER over the clips that have reference glosses, and BLEU over those that have reference text."""
    scores: dict[str, Any] = {}
    if pairs := [(row["reference_text"], row["text"]) for row in rows if row.get("reference_text")]:
        references, hypotheses = zip(*pairs, strict=True)
        scores |= translation_scores(references, hypotheses, protocol if protocol == "signjoey" else "plain")
    if pairs := [(row["reference"].split(), row["gloss"].split()) for row in rows if row.get("reference")]:
        references, hypotheses = zip(*pairs, strict=True)
        scores |= word_error_rate(references, hypotheses, protocol)
    if "accuracy" in scores and all("top5" in row for row in rows):
        is_listed = [
            any(not sum(edit_counts([row["reference"].split()], [[x]], protocol)[0][:3]) for x in row["top5"])
            for row in rows
        ]
        scores["top5"] = 100 * sum(is_listed) / len(rows)
    return scores


def grouped_scores(rows: Sequence[Row], groups: Sequence[Any], protocol: str) -> dict[Any, dict[str, Any]]:
    members = defaultdict(list)
    for row, group in zip(rows, groups, strict=True):
        members[group].append(row)
    scores = {group: score_rows(members[group], protocol) for group in sorted(members) if group}
    return {group: score for group, score in scores.items() if score}


class Scorer:
    """Scores a model with the decoding settings of its card.

    References are compared as text, so a gloss or word that the vocabulary lacks counts as an error.
    """

    def __init__(self, network: Network, prepared: PreparedClips, protocol: str) -> None:
        self._card, self._protocol = (card := network.card), protocol
        self._by_head = {}
        if card.decoding:
            self._by_head = {h: card.decoding.model_copy(update={"rule": h}) for h in card.architecture.all_heads}
        decodings = filter(None, (card.decoding, card.decoding_without_lm, *self._by_head.values()))
        self._found = Hypotheses(network, prepared, list(decodings), [card.text_decoding])
        self.rows = self._found.rows(card.decoding, card.text_decoding)

    def summary(self) -> dict[str, Any]:
        """Returns the model's scores, and the scores of each head when it is decoded alone with the same search."""
        scores = score_rows(self.rows, self._protocol)
        if self._found.has_glosses:
            scores["heads"] = {head: self._score(decoding) for head, decoding in self._by_head.items()}
        return scores

    def report(self) -> dict[str, Any]:
        card, rows = self._card, self.rows
        report = self.summary() | {"signers": grouped_scores(rows, [row["signer"] for row in rows], self._protocol)}
        if card.decoding_without_lm and self._found.has_glosses:
            report["without_lm"] = self._score(card.decoding_without_lm)
        if self._found.has_text:
            report["cut"] = cut = [row["id"] for row in rows if row["cut"]]
            if cut:
                log.warning(f"{len(cut)} translations were cut at {card.token_limit} tokens: {first_few(cut)}")
        if still := self._found.without_signing:
            log.warning(f"{len(still)} clips show no signing, so nothing was read from them: {first_few(still)}")
        return report

    def _score(self, decoding: Decoding) -> dict[str, Any]:
        return score_rows(self._found.rows(decoding), self._protocol)


def sweep(
    network: Network, prepared: PreparedClips, config: DecodingConfig
) -> tuple[dict[Decoding, dict[str, Any]], dict[TextDecoding, tuple[float, float]]]:
    """Returns the scores of every decoding setting for glosses, and the BLEU-4 and chrF of every setting for text.

    The settings come in order of preference, so that a tie goes to the most robust rule, and then to the plainest and
    cheapest search.
    """
    card, penalties = network.card, sorted(config.length_penalties)
    weights = sorted({0.0, *config.lm_weights}) if config.lm_order else [0.0]
    grid = itertools.product(
        ensemble_rules(card.architecture.ensemble_heads), weights, penalties, sorted(config.beam_widths)
    )
    decodings = [
        Decoding(rule=rule, beam_width=width, length_penalty=penalty, lm_weight=weight)
        for rule, weight, penalty, width in grid
        if width or not weight
    ]
    text_grid = itertools.product(sorted(config.text_beam_widths), penalties)
    searches = [TextDecoding(beam_width=width, length_penalty=penalty) for width, penalty in text_grid]
    found = Hypotheses(network, prepared, decodings, searches)
    by_search = {search: score_rows(found.rows(None, search), card.protocol) for search in searches * found.has_text}
    return (
        {decoding: score_rows(found.rows(decoding), card.protocol) for decoding in decodings * found.has_glosses},
        {search: (scores["bleu4"], scores["chrf"]) for search, scores in by_search.items()},
    )


def best_decoding(swept: Mapping[Decoding, Mapping[str, Any]], lm_margin: int | None) -> Decoding:
    """Returns the first of the settings that make the fewest errors.

    A small or easy dev split cannot tell settings apart. With `lm_margin`, those that make at most that many errors
    more than the best count as tied, and the first that has the largest language model weight is taken.
    """
    errors = {decoding: round(x["wer"] * x["reference_words"] / 100) for decoding, x in swept.items()}
    allowed = min(errors.values()) + (lm_margin or 0)
    tied = [decoding for decoding, count in errors.items() if count <= allowed]
    return tied[0] if lm_margin is None else max(tied, key=lambda decoding: decoding.lm_weight)
