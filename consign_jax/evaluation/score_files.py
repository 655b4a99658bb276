"""Scores anyone's hypotheses, without JAX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from consign_jax.config import DataConfig
from consign_jax.corpora.pairing import Pairing, ambiguity, pairings
from consign_jax.corpora.transcripts import TranscriptFile
from consign_jax.errors import UserError, first_few
from consign_jax.metrics.wer import word_error_rate
from consign_jax.progress import log


def score_files(
    reference: Path,
    hypothesis: Path,
    metric: str = "wer",
    protocol: str = "plain",
    split: str | None = None,
    *,
    formats: Sequence[str | None] = (None, None),
    data: DataConfig | None = None,
    allow_empty: bool = False,
) -> dict[str, Any]:
    if metric != "wer" and protocol not in ("plain", "signjoey"):
        raise UserError(f"{protocol} is a protocol for WER. BLEU has plain and signjoey.")
    files = [TranscriptFile(path, "gloss" if metric == "wer" else "text", data) for path in (reference, hypothesis)]
    found = pairings(files[0], files[1], split, formats)
    scores = [_score(pairing, metric, protocol) for pairing in found]
    if len({round(score["wer" if metric == "wer" else "chrf"], 9) for score in scores}) > 1:
        raise ambiguity(found, f"{reference} and {hypothesis}", "--format")
    _, paired, missing = found[0]
    if not missing:
        return scores[0]
    if len(missing) == sum(bool(line.text) for line in paired) and not allow_empty:
        raise UserError(f"{hypothesis} has no hypothesis for any clip. If nothing was recognised, give --allow-empty.")
    log.warning(f"{len(missing)} of {len(paired)} clips have no hypothesis, and count as empty: {first_few(missing)}")
    return scores[0] | {"missing_clips": len(missing)}


def _score(pairing: Pairing, metric: str, protocol: str) -> dict[str, Any]:
    references, hypotheses = [line.text for line in pairing.hypotheses], list(pairing.hypotheses.values())
    if metric == "wer":
        return word_error_rate(list(map(str.split, references)), list(map(str.split, hypotheses)), protocol)
    # sacrebleu takes a while to import, and WER does not need it.
    from consign_jax.metrics.translation import translation_scores

    return translation_scores(references, hypotheses, protocol)
