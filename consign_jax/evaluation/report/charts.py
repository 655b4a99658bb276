"""Draws the report's charts as SVG."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from consign_jax.evaluation.report.figures import svg

Scores = Mapping[str, Any]

EDITS = ("substitutions", "deletions", "insertions")
_DEV_SCORES = {"dev/bleu4": "dev BLEU-4", "dev/wer": "dev WER %", "dev/mse": "dev MSE"}


def stage_curves(curves: Mapping[str, Mapping[int, float]]) -> str:
    def draw(figure: Figure) -> None:
        losses, dev, speed = figure.subplots(1, 3, sharex=True)
        criterion = next((name for name in _DEV_SCORES if name in curves), "")
        parts = [name for name in curves if name.startswith("train/loss_")]
        heads = [name for name in curves if name.startswith("dev/heads") and criterion == "dev/wer"]
        panels = [
            (losses, "training loss", parts if len(parts) > 1 else ["train/loss"]),
            (dev, _DEV_SCORES.get(criterion, "dev"), heads if len(heads) > 1 else [criterion]),
            (speed, "frames/s", ["train/frames_per_second"]),
        ]
        for axes, title, names in panels:
            for name in sorted(filter(curves.__contains__, names)):
                label = name.removeprefix("train/loss_").removeprefix("dev/heads.").removesuffix(".wer")
                axes.plot(list(curves[name]), list(curves[name].values()), ".-", markersize=3, linewidth=1, label=label)
            axes.set(title=title, xlabel="step")
            axes.set_ylim(bottom=0)
        if len(losses.lines) > 1:
            losses.legend(frameon=False)

    return svg(draw, (10, 2.5))


def edit_rates(by_split: Mapping[str, Scores]) -> str:
    def draw(figure: Figure) -> None:
        for axes, (split, report) in zip(
            figure.subplots(1, len(by_split), squeeze=False, sharex=True)[0], by_split.items(), strict=True
        ):
            scores, left = {"final": report, **report["heads"]}, 0.0
            for edit in EDITS:
                rates = np.array([100 * score[edit] / score["reference_words"] for score in scores.values()])
                axes.barh(list(scores), rates, left=left, label=edit)
                left += rates
            axes.invert_yaxis()
            axes.set(title=split, xlabel="% of reference glosses")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)

    return svg(draw, (10, 1.3 + 0.22 * len(next(iter(by_split.values()))["heads"])))


def length_histograms(lengths: Mapping[str, Sequence[int]], unit: str) -> str:
    def draw(figure: Figure) -> None:
        for axes, (split, counts) in zip(
            figure.subplots(1, len(lengths), squeeze=False, sharex=True)[0], lengths.items(), strict=True
        ):
            axes.bar(*np.unique(counts, return_counts=True))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set(title=split, xlabel=f"{unit} in a sentence", ylabel="clips")

    return svg(draw, (10, 2.2))


def sweep(rows: Sequence[Scores], score: str, title: str) -> str:
    """Draws the score against the beam width, with a line for each rule (glosses) or length penalty (text).

    For glosses, each point is the best score over the remaining settings.
    """
    lines: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        lines[row.get("rule") or f"penalty {row['length_penalty']:g}"][row["beam_width"]].append(row[score])

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for label, by_width in lines.items():
            axes.plot(list(by_width), list(map(min, by_width.values())), "o-", markersize=4, alpha=0.8, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="beam width", ylabel=title)
        figure.legend(loc="outside right center", frameon=False)

    return svg(draw, (6.5, 2.4))
