"""Greedy CTC decoding, which takes the most likely class at each step, merges repeats and drops blanks."""

import numpy as np
from jaxtyping import Float

from consign_jax.types import BLANK


def greedy_decode(log_probs: Float[np.ndarray, "S V"]) -> tuple[int, ...]:
    path = log_probs.argmax(-1)
    return tuple(path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)].tolist())
