"""Scores and audits as plain-text tables."""

from collections.abc import Mapping
from typing import Any

from consign_jax.errors import listing

_COUNTS = ("substitutions", "deletions", "insertions", "reference_words")


def score_table(title: str, report: Mapping[str, Any]) -> str:
    rows = [(title, report)]
    if "without_lm" in report:
        rows.append(("  without language model", report["without_lm"]))
    rows += [(f"  head {head}", score) for head, score in report.get("heads", {}).items()]
    rows += [(f"  signer {signer}", score) for signer, score in report.get("signers", {}).items()]
    width = max(len(name) for name, _ in rows)
    lines = [f"{'':{width}}   WER %    sub    del    ins  words   ({report['protocol']} protocol)"]
    for name, score in rows:
        lines.append(f"{name:{width}}{score['wer']:8.2f}" + "".join(f"{score[count]:7d}" for count in _COUNTS))
    return "\n".join(lines)


def translation_table(scores: Mapping[str, Any]) -> str:
    names = {**{f"bleu{order}": f"BLEU-{order}" for order in range(1, 5)}, "chrf": "chrF", "rouge_l": "ROUGE-L"}
    lines = [f"{name:8}{scores[key]:6.2f}" for key, name in names.items()]
    return "\n".join([*lines, f"{scores['protocol']} protocol: {scores['signature']}"])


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
        found = ", ".join(f"{part.replace('_', ' ')} {rate:g}%" for part, rate in rates.items())
        lines.append(f"keypoints found, of all frames: {found}")
    for level in ("warning", "error"):
        messages = [problem["message"] for problem in report["problems"] if problem["level"] == level]
        lines.append(f"{level}s: {len(messages)}\n{listing(messages)}".rstrip())
    return "\n".join(lines)
