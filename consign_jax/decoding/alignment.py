"""Finds the steps at which each label of a known sequence lies."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from consign_jax.types import BLANK


def label_steps(log_probs: Float[np.ndarray, "S V"], labels: Sequence[int]) -> list[range]:
    """Returns the steps that emit each label, on the most likely CTC path that spells `labels`."""
    states = np.full(2 * len(labels) + 1, BLANK)
    states[1::2] = labels
    may_skip = states[2:] != states[:-2]
    best = np.where(np.arange(len(states)) == 0, 0, -np.inf)
    moves = np.empty((len(log_probs), len(states)), np.int8)
    options = np.full((3, len(states)), -np.inf)
    for step, scores in enumerate(log_probs):
        options[0], options[1, 1:], options[2, 2:] = best, best[:-1], np.where(may_skip, best[:-2], -np.inf)
        moves[step] = options.argmax(0)
        best = options.max(0) + scores[states]

    state = len(states) - 1 - int(best[::-1][:2].argmax())
    if best[state] == -np.inf:
        raise ValueError(f"{len(log_probs)} steps cannot spell these {len(labels)} labels")
    path = np.empty(len(log_probs), int)
    for step in reversed(range(len(log_probs))):
        path[step] = state
        state -= int(moves[step, state])
    return [range(*np.searchsorted(path, [state, state + 1])) for state in range(1, len(states), 2)]
