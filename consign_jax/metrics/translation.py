"""The translation scores: BLEU-1 to BLEU-4, chrF and ROUGE-L."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU, CHRF

_HAN = re.compile("[\u3400-\u9fff]")
# Recall's weight in ROUGE-L, as in the COCO caption scorer and in signjoey.
_BETA = 1.2


def translation_scores(references: Sequence[str], hypotheses: Sequence[str], protocol: str = "plain") -> dict[str, Any]:
    bleu, chrf = _bleu(references, protocol), CHRF()
    counts = _counts(bleu, references, hypotheses)

    def tokens(sentence: str) -> list[str]:
        return bleu.tokenizer(sentence).split()

    return {
        **{f"bleu{order}": _from_counts(bleu, counts, order) for order in range(1, 5)},
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "rouge_l": 100 * fmean(_rouge_l(tokens(r), tokens(h)) for r, h in zip(references, hypotheses, strict=True)),
        "protocol": protocol,
        "signature": f"BLEU|{bleu.get_signature()} chrF2|{chrf.get_signature()} ROUGE-L|beta:{_BETA}",
    }


def bleu_counts(
    references: Sequence[str], hypotheses: Sequence[str], protocol: str
) -> tuple[list[list[int]], Callable[[Any], float]]:
    """Returns each clip's counts, and a function that turns any sum of them into BLEU-4."""
    bleu = _bleu(references, protocol)
    by_clip = [_counts(bleu, [r], [h]) for r, h in zip(references, hypotheses, strict=True)]
    return by_clip, lambda sums: _from_counts(bleu, list(map(int, sums)), 4)


def _bleu(references: Sequence[str], protocol: str) -> BLEU:
    """Returns the BLEU scorer of a protocol.

    `plain` is sacreBLEU's default, and `signjoey` takes the text as already tokenised. Where the references are mostly
    Chinese, each character is a token.
    """
    text = "".join("".join(references).split())
    is_chinese = len(_HAN.findall(text)) > len(text) / 3
    options: dict[str, Any] = {"tokenize": "zh" if is_chinese else "13a"}
    if protocol == "signjoey":
        options = {"tokenize": "char" if is_chinese else "none", "smooth_method": "floor", "smooth_value": 0}
        options["effective_order"] = True
    return BLEU(force=True, **options)


def _counts(bleu: BLEU, references: Sequence[str], hypotheses: Sequence[str]) -> list[int]:
    """Returns ten counts: the matched n-grams of orders 1 to 4, all n-grams of those orders, and two lengths.

    The lengths are those of the hypotheses and of the references, in that order.
    """
    found = bleu.corpus_score(hypotheses, [references])
    return [*found.counts, *found.totals, found.sys_len, found.ref_len]


def _from_counts(bleu: BLEU, counts: list[int], order: int) -> float:
    settings = (bleu.smooth_method, bleu.smooth_value, bleu.effective_order, order)
    return BLEU.compute_bleu(counts[:order], counts[4 : 4 + order], counts[8], counts[9], *settings).score


def _rouge_l(reference: list[str], hypothesis: list[str]) -> float:
    common = LCSseq.similarity(reference, hypothesis)
    return common and (1 + _BETA**2) * common / (len(hypothesis) + _BETA**2 * len(reference))
