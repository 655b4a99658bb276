"""Word error rate over glosses."""

from collections.abc import Sequence
from typing import Any

import jiwer

Sentences = Sequence[Sequence[str]]


def word_error_rate(references: Sentences, hypotheses: Sentences) -> dict[str, Any]:
    """Edits over reference words for the whole corpus, in percent, with the counts behind it."""
    result = jiwer.process_words([" ".join(s) for s in references], [" ".join(s) for s in hypotheses])
    words = sum(map(len, references))
    return {
        "wer": 100 * (result.substitutions + result.deletions + result.insertions) / words,
        "substitutions": result.substitutions,
        "deletions": result.deletions,
        "insertions": result.insertions,
        "reference_words": words,
        "protocol": "plain",
    }
