"""Scores as plain-text tables."""

from collections.abc import Mapping
from typing import Any

_COUNTS = ("substitutions", "deletions", "insertions", "reference_words")


def score_table(title: str, report: Mapping[str, Any]) -> str:
    rows = [(title, report)]
    rows += [(f"  head {head}", score) for head, score in report["heads"].items()]
    rows += [(f"  signer {signer}", score) for signer, score in report["signers"].items()]
    width = max(len(name) for name, _ in rows)
    lines = [f"{'':{width}}   WER %    sub    del    ins  words   ({report['protocol']} protocol)"]
    for name, score in rows:
        lines.append(f"{name:{width}}{score['wer']:8.2f}" + "".join(f"{score[count]:7d}" for count in _COUNTS))
    return "\n".join(lines)
