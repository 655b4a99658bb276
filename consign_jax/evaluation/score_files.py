"""Scores anyone's hypotheses, without JAX."""

from pathlib import Path
from typing import Any

from consign_jax.corpora.transcripts import paired_lines
from consign_jax.errors import UserError
from consign_jax.metrics.wer import word_error_rate
from consign_jax.text.vocabulary import split_glosses


def score_files(
    reference: Path, hypothesis: Path, metric: str = "wer", protocol: str = "plain", split: str | None = None
) -> dict[str, Any]:
    if metric == "wer":
        references, hypotheses = paired_lines(reference, hypothesis, "gloss", split)
        return word_error_rate(list(map(split_glosses, references)), list(map(split_glosses, hypotheses)), protocol)
    if protocol not in ("plain", "signjoey"):
        raise UserError(f"{protocol} is a protocol for WER. BLEU has plain and signjoey.")
    # sacrebleu takes a while to import, and WER does not need it.
    from consign_jax.metrics.translation import translation_scores

    return translation_scores(*paired_lines(reference, hypothesis, "text", split), protocol)
