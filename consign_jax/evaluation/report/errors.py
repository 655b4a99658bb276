"""Analyses where a model makes its mistakes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from consign_jax.evaluation.hypotheses import Row
from consign_jax.evaluation.scoring import grouped_scores
from consign_jax.metrics.wer import aligned_words

_SHOWN = 10
_LENGTH_GROUPS = 5


def analyse(rows: Sequence[Row], protocol: str) -> dict[str, Any]:
    """Returns a split's scores by sentence length, its commonest confusions, and the alignments of its worst clips."""
    glosses = [(row, aligned_words(row["reference"], row["gloss"], protocol)) for row in rows if row.get("reference")]
    texts = [(row, aligned_words(row["reference_text"], row["text"])) for row in rows if row.get("reference_text")]
    confusions = Counter(pair for _, pairs in glosses for pair in pairs if pair[0] != pair[1])
    lengths = [len((row.get("reference_text") or row.get("reference", "")).split()) for row in rows]
    tops = np.unique(np.quantile(lengths, np.arange(1, _LENGTH_GROUPS + 1) / _LENGTH_GROUPS, method="lower"))
    groups = np.searchsorted(tops, lengths) + 1
    by_length = {}
    for group, scores in grouped_scores(rows, groups.tolist(), protocol).items():
        members = np.array(lengths)[groups == group]
        span = "–".join(map(str, sorted({members.min(), members.max()})))  # noqa: RUF001
        by_length[f"{span} {'words' if texts else 'glosses'} ({len(members)} clips)"] = scores
    worst = {"glosses": _worst(glosses), "text": _worst(texts)}
    return {"by_length": by_length, "confusions": confusions.most_common(_SHOWN), "worst": worst}


def _worst(aligned: Sequence[tuple[Row, list[tuple[str, str]]]]) -> list[tuple[Row, list[tuple[str, str]]]]:
    def errors(clip: tuple[Row, list[tuple[str, str]]]) -> tuple[float, int]:
        wrong = sum(reference != found for reference, found in clip[1])
        return wrong / max(1, len(clip[1])), wrong

    return [clip for clip in sorted(aligned, key=errors, reverse=True)[:_SHOWN] if errors(clip)[1]]
