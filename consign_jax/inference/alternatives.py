"""Builds the n-best list of a recording, which holds its likeliest readings."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from consign_jax.text.cleanup import merged
from consign_jax.types import Hypothesis, length_discount


@dataclass(frozen=True)
class Alternative:
    """One reading of a whole recording. A recogniser fills `glosses`, and a translator fills `text`."""

    glosses: tuple[str, ...]
    text: str | None
    score: float  # the log-probability, after the model's length penalty; the list is sorted by it

    def __str__(self) -> str:
        return " ".join(self.glosses) if self.text is None else self.text


def ranked(found: Iterable[Hypothesis], length_penalty: float, count: int) -> list[Hypothesis]:
    """Returns the best hypotheses, with the penalty applied to their log-probabilities."""
    scored = (Hypothesis(labels, score / length_discount(len(labels), length_penalty)) for labels, score in found)
    return heapq.nlargest(count, scored, key=lambda hypothesis: hypothesis.log_probability)


def followed_by(
    before: Sequence[Alternative], after: Sequence[Alternative], count: int, protocol: str = "plain"
) -> list[Alternative]:
    """Joins the readings of two successive stretches of a recording, and returns the `count` best distinct ones."""
    joined = [
        Alternative(
            merged(x.glosses + y.glosses, protocol), None if y.text is None else f"{x} {y}".strip(), x.score + y.score
        )
        for x in before
        for y in after
    ]
    best: dict[str, Alternative] = {}
    for alternative in sorted(joined, key=lambda alternative: -alternative.score):
        best.setdefault(str(alternative), alternative)
    return list(best.values())[:count]
