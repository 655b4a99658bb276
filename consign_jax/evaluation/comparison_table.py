"""Formats a comparison as a table for a terminal, a README, a paper or a spreadsheet.

The names of systems are escaped, so that no format reads them as markup or as a formula.
"""

import csv
import io
import re

from tabulate import tabulate

from consign_jax.evaluation.compare import Comparison
from consign_jax.metrics.bootstrap import RESAMPLES
from consign_jax.text.markup import guarded

_STYLES = {"text": "simple", "markdown": "pipe", "latex": "latex_booktabs"}


def comparison_table(comparison: Comparison, kind: str = "text") -> str:
    metric, protocol, split, clips, systems = comparison
    name, edits = ("WER", ["sub", "del", "ins"]) if metric == "wer" else ("BLEU-4", [])
    header, rows = ["system", "seeds", name, "95% low", "95% high", *edits, "change", "p"], []
    for system in systems:
        score, low, high, p_value = system.estimate
        against = ["", ""] if p_value is None else [f"{score - systems[0].estimate.score:z.2f}", f"{p_value:.3f}"]
        numbers = [f"{value:.2f}" for value in (score, low, high, *system.rates)]
        rows.append([_as_text(system.name, kind), str(system.seeds), *numbers, *against])
    if kind == "csv":
        file = io.StringIO()
        csv.writer(file, lineterminator="\n").writerows([[*header, "protocol"], *([*row, protocol] for row in rows)])
        return file.getvalue()
    table = tabulate(
        rows, header, _STYLES[kind], disable_numparse=True, colalign=["left", *["right"] * (len(header) - 1)]
    )
    note = (
        f"{clips:,} {split + ' ' if split else ''}clips, {protocol} protocol. Intervals and two-sided p, against the "
        f"first row, are from {RESAMPLES:,} paired resamples of clips and seeds."
    )
    return f"{table}\n\n{'% ' * (kind == 'latex')}{note}\n"


def _as_text(name: str, kind: str) -> str:
    name = " ".join(name.split())
    if kind == "csv":
        return guarded(name)
    return re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", name) if kind == "markdown" else name
