"""Computes confidence intervals and paired significance by resampling clips.

Where a system was trained with several seeds, the seeds are resampled too (Sellam et al., 2022).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

RESAMPLES = 2000


class Estimate(NamedTuple):
    score: float  # the mean over seeds
    low: float  # `low` and `high` are the ends of the 95% interval.
    high: float
    p_value: float | None  # It is two-sided, and compares with the first system, whose own is None.


def paired_bootstrap(
    systems: Sequence[Float[np.ndarray, "seeds clips counts"]], score: Callable[[np.ndarray], float]
) -> list[Estimate]:
    """Returns an estimate for each system. All systems get the same draws of clips.

    `score` turns the sum of some clips' counts into the corpus score of those clips.
    """
    random, clips = np.random.default_rng(0), systems[0].shape[1]
    samples = np.empty((len(systems), RESAMPLES))
    for draw in range(RESAMPLES):
        weights = np.bincount(random.integers(clips, size=clips), minlength=clips).astype(float)
        for index, counts in enumerate(systems):
            seeds = random.integers(len(counts), size=len(counts))
            samples[index, draw] = np.mean([score(weights @ counts[seed]) for seed in seeds])

    def p_value(differences: np.ndarray) -> float:
        rarer = min((differences <= 0).sum(), (differences >= 0).sum())
        return min(1.0, 2 * float(rarer + 1) / (RESAMPLES + 1))

    return [
        Estimate(
            float(np.mean([score(seed.sum(0)) for seed in counts])),
            low=float(np.percentile(samples[index], 2.5)),
            high=float(np.percentile(samples[index], 97.5)),
            p_value=p_value(samples[index] - samples[0]) if index else None,
        )
        for index, counts in enumerate(systems)
    ]
