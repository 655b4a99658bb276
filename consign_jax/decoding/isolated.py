"""Ranks the glosses for a clip that is known to hold exactly one."""

import numpy as np
from jaxtyping import Float

from consign_jax.types import BLANK


def likeliest_glosses(log_probs: Float[np.ndarray, "S V"], count: int) -> tuple[int, ...]:
    """Returns the `count` labels that are likeliest, under CTC, to be the clip's whole label sequence."""
    before, during = 0.0, np.full(log_probs.shape[1] - 1, -np.inf)
    after = during
    for step in log_probs:
        after = np.logaddexp(after, during) + step[BLANK]
        during = np.logaddexp(during, before) + step[BLANK + 1 :]
        before += step[BLANK]
    return tuple((np.argsort(-np.logaddexp(during, after), kind="stable")[:count] + 1).tolist())
