"""Word error rate, under each of the protocols that the field's published scores use."""

import functools
import string
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from consign_jax.errors import UserError
from consign_jax.metrics.edits import Edits, levenshtein_edits, sclite_edits
from consign_jax.text import cleanup

Words = Sequence[str]

# sclite ignores the case of ASCII letters only.
_ASCII_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


class Protocol(NamedTuple):
    edits: Callable[[Words, Words], Edits]
    clean_reference: Callable[[Words], Words] = tuple
    clean_hypothesis: Callable[[Words], Words] = tuple


def _sclite_ignoring_case(reference: Words, hypothesis: Words) -> Edits:
    return sclite_edits(*([word.translate(_ASCII_UPPER) for word in words] for words in (reference, hypothesis)))


PROTOCOLS = {
    "plain": Protocol(levenshtein_edits),
    "sclite": Protocol(_sclite_ignoring_case),
    "phoenix14": Protocol(_sclite_ignoring_case, tuple, cleanup.phoenix14_hypothesis),
    "phoenix14t": Protocol(_sclite_ignoring_case, cleanup.phoenix14t_reference, cleanup.phoenix14t_hypothesis),
    "signjoey": Protocol(sclite_edits, cleanup.signjoey_2014t, cleanup.signjoey_2014t),
    "signjoey14": Protocol(sclite_edits, cleanup.signjoey_2014, cleanup.signjoey_2014),
}


def word_error_rate(
    references: Sequence[Words], hypotheses: Sequence[Words], protocol: str = "plain"
) -> dict[str, Any]:
    """Returns the corpus's word error rate, with the counts behind it. It is the edits per 100 reference words.

    If every reference is one word, `accuracy` is the percentage of clips that have no error.
    """
    counts = edit_counts(references, hypotheses, protocol)
    substitutions, deletions, insertions, words = map(sum, zip((0, 0, 0, 0), *counts, strict=True))
    if not words:
        raise UserError(f"The references hold no words under the {protocol} protocol, so there is no error rate.")
    is_isolated = all(count[3] == 1 for count in counts)
    accuracy = {"accuracy": 100 * counts.count((0, 0, 0, 1)) / len(counts)} if is_isolated else {}
    return {
        "wer": 100 * (substitutions + deletions + insertions) / words,
        "substitutions": substitutions,
        "deletions": deletions,
        "insertions": insertions,
        "reference_words": words,
        "protocol": protocol,
        **accuracy,
    }


def edit_counts(references: Sequence[Words], hypotheses: Sequence[Words], protocol: str) -> list[tuple[int, ...]]:
    """Returns each clip's numbers of substitutions, deletions, insertions and reference words."""
    return [_count(tuple(r), tuple(h), protocol) for r, h in zip(references, hypotheses, strict=True)]


def aligned_words(reference: str, hypothesis: str, protocol: str = "plain") -> list[tuple[str, str]]:
    """Pairs the words of both strings with the fewest edits, after the protocol's clean-up.

    A word that has no partner is paired with an empty string.
    """
    edits, clean_reference, clean_hypothesis = PROTOCOLS[protocol]
    words = [list(clean_reference(reference.split())), list(clean_hypothesis(hypothesis.split()))]
    if edits is _sclite_ignoring_case:
        words = [[word.translate(_ASCII_UPPER) for word in side] for side in words]
    runs = Levenshtein.opcodes(*words)
    parts = ((words[0][run.src_start : run.src_end], words[1][run.dest_start : run.dest_end]) for run in runs)
    return [pair for part in parts for pair in zip_longest(*part, fillvalue="")]


# The counts are cached because a decoding sweep scores the same pairs hundreds of times.
@functools.lru_cache(maxsize=2**16)
def _count(reference: tuple[str, ...], hypothesis: tuple[str, ...], protocol: str) -> tuple[int, ...]:
    edits, clean_reference, clean_hypothesis = PROTOCOLS[protocol]
    cleaned = clean_reference(reference)
    return (*edits(cleaned, clean_hypothesis(hypothesis)), len(cleaned))
