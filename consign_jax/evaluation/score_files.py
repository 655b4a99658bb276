"""Scores hypotheses from any system, without JAX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args
from unicodedata import normalize

from consign_jax.config import DataConfig
from consign_jax.corpora.pairing import ambiguity, pairings
from consign_jax.corpora.transcripts import TranscriptFile
from consign_jax.errors import UserError, first_few
from consign_jax.metrics.wer import word_error_rate
from consign_jax.progress import log
from consign_jax.types import ProtocolName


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
    files = [TranscriptFile(path, "gloss" if metric == "wer" else "text", data) for path in (reference, hypothesis)]
    found = pairings(files[0], files[1], split, formats)
    scores = [score([x.text for x in paired], list(paired.values()), metric, protocol) for _, paired, _ in found]
    if len({round(x["wer" if metric == "wer" else "chrf"], 9) for x in scores}) > 1:
        raise ambiguity(found, f"{reference} and {hypothesis}", "--format")
    _, paired, missing = found[0]
    if not missing:
        return scores[0]
    if len(missing) == sum(bool(line.text) for line in paired) and not allow_empty:
        raise UserError(f"{hypothesis} has no hypothesis for any clip. If nothing was recognised, give --allow-empty.")
    log.warning(f"{len(missing)} of {len(paired)} clips have no hypothesis, and count as empty: {first_few(missing)}")
    return scores[0] | {"missing_clips": len(missing)}


def score(
    references: Sequence[str], hypotheses: Sequence[str], metric: str = "wer", protocol: str = "plain"
) -> dict[str, Any]:
    """Scores sentences that pair by their order.

    Args:
        references: A string for each clip, with spaces between its glosses or words.
        hypotheses: As many strings.
        metric: "wer", or "bleu", which also gives chrF and ROUGE-L.
        protocol: One of those in docs/scoring.md.

    Returns:
        The object that `consign score --json` prints.
    """
    protocols = {"wer": get_args(ProtocolName), "bleu": ("plain", "signjoey")}
    if metric not in protocols:
        raise UserError(f"The metric is wer or bleu, not {metric!r}.")
    if protocol not in protocols[metric]:
        raise UserError(f"{protocol} is no protocol for {metric.upper()}, which has {', '.join(protocols[metric])}.")
    if any(isinstance(side, str) or not all(isinstance(x, str) for x in side) for side in (references, hypotheses)):
        raise UserError("References and hypotheses are lists with a string for each clip.")
    if len(references) != len(hypotheses) or not len(references):
        raise UserError(f"There are {len(references)} references and {len(hypotheses)} hypotheses.")
    references, hypotheses = ([normalize("NFC", text) for text in side] for side in (references, hypotheses))
    if metric == "wer":
        return word_error_rate(list(map(str.split, references)), list(map(str.split, hypotheses)), protocol)
    # sacrebleu takes a while to import, and WER does not need it.
    from consign_jax.metrics.translation import translation_scores

    return translation_scores(references, hypotheses, protocol)
