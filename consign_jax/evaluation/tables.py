"""Formats scores and audits as plain-text tables."""

from collections.abc import Mapping
from typing import Any

from consign_jax.errors import first_few, listing
from consign_jax.recordings.layouts import detection_summary

_COUNTS = {"substitutions": "sub", "deletions": "del", "insertions": "ins", "reference_words": "words"}
_ISOLATED = {"accuracy": "accuracy", "top5": "top-5"}
TEXT_SCORES = {**{f"bleu{order}": f"BLEU-{order}" for order in range(1, 5)}, "chrf": "chrF", "rouge_l": "ROUGE-L"}


def score_table(title: str, report: Mapping[str, Any]) -> str:
    """Returns a table of WER, a table of translation scores, or both, depending on what the report holds."""
    rows = [(title, report)]
    if "without_lm" in report:
        rows.append(("  without language model", report["without_lm"]))
    rows += [(f"  head {head}", score) for head, score in report.get("heads", {}).items()]
    rows += [(f"  signer {signer}", score) for signer, score in report.get("signers", {}).items()]
    width, lines = max(len(name) for name, _ in rows), []
    if "wer" in report:
        header = "".join(f"{name:>7}" for name in _COUNTS.values())
        lines.append(f"{'':{width}}   WER %{header}   ({report['protocol']} protocol)")
        for name, score in (row for row in rows if "wer" in row[1]):
            lines.append(f"{name:{width}}{score['wer']:8.2f}" + "".join(f"{score[count]:7d}" for count in _COUNTS))
    if isolated := [f"{title} {report[key]:.2f} %" for key, title in _ISOLATED.items() if key in report]:
        lines.append(f"every clip has one gloss: {', '.join(isolated)}")
    if "bleu4" in report:
        lines.append(" " * width + "".join(f"{name:>8}" for name in TEXT_SCORES.values()))
        for name, score in (row for row in rows if "bleu4" in row[1]):
            lines.append(f"{name:{width}}" + "".join(f"{score[key]:8.2f}" for key in TEXT_SCORES))
    return "\n".join([*lines, *_missing(report)])


def crossvalidation_table(results: Mapping[str, Any]) -> str:
    titles = {key: title for key, title in ({"wer": "WER"} | _ISOLATED | TEXT_SCORES).items() if key in results["mean"]}
    rows = [
        (f"fold {fold['fold']}" + f" ({first_few(fold['held_out'])})" * (results["by"] == "signer"), fold)
        for fold in results["folds"]
    ]
    rows += [(name, results[name]) for name in ("mean", "deviation", "lowest", "highest", "pooled")]
    width = max(len(name) for name, _ in rows)
    lines = [f"{'(synthetic)' * results['synthetic']:{width}}" + "".join(f"{title:>10}" for title in titles.values())]
    return "\n".join(lines + [f"{name:{width}}" + "".join(f"{x[key]:10.2f}" for key in titles) for name, x in rows])


def _missing(scores: Mapping[str, Any]) -> list[str]:
    return [f"clips with no hypothesis: {scores['missing_clips']}"] if "missing_clips" in scores else []


def translation_table(scores: Mapping[str, Any]) -> str:
    lines = [f"{name:8}{scores[key]:6.2f}" for key, name in TEXT_SCORES.items()]
    return "\n".join([*lines, f"{scores['protocol']} protocol: {scores['signature']}", *_missing(scores)])


def audit_table(report: Mapping[str, Any]) -> str:
    lines = [f"{'':6}{'clips':>8}{'signers':>9}{'glosses':>9}{'frames':>11}   shortest, median, longest"]
    for split, clips in report["clips"].items():
        frames = report["frames"][split]
        spread = ", ".join(f"{frames[key]:g}" for key in ("min", "median", "max") if frames)
        counts = (
            f"{clips:8,}{report['signers'][split]:9,}{report['gloss_tokens'][split]:9,}{frames.get('total', 0):11,}"
        )
        lines.append(f"{split:6}{counts}   {spread}")
    lines.append(f"vocabulary: {report['glosses']:,} glosses in train")
    if rates := report["keypoint_detection"]:
        lines.append(detection_summary(rates))
    if report["choices"]:
        lines.append(f"taken:\n{listing(report['choices'])}")
    for level in ("warning", "error"):
        messages = [problem["message"] for problem in report["problems"] if problem["level"] == level]
        lines.append(f"{level}s: {len(messages)}\n{listing(messages)}".rstrip())
    return "\n".join(lines)
