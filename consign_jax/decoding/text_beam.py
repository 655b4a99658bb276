"""Beam search over an autoregressive decoder, batched. The caller jits it together with its step function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from consign_jax.types import BOUNDARY, AnyArray, Hypothesis, length_discount

# A step function takes each beam's last token [B, W], its place in the text and the state. It returns log-probabilities
# [B, W, V] and the new state.
Step = Callable[[Array, Array, Any], tuple[Array, Any]]


class Texts(NamedTuple):
    """Holds each clip's likeliest texts of each length, shortest first. By default there is one of each.

    One search therefore serves every length penalty up to the one that it ran with. The longest entries, which are one
    token over the limit, are texts that had not ended. An entry with no text scores -inf.
    """

    tokens: Int[AnyArray, "B entries L"]
    log_probs: Float[AnyArray, "B entries"]

    def hypotheses(self) -> list[list[Hypothesis]]:
        lengths = np.arange(self.tokens.shape[2] + 1).repeat(self.tokens.shape[1] // (self.tokens.shape[2] + 1))
        return [
            [
                Hypothesis(tuple(tokens[n, : lengths[n]].tolist()), float(scores[n]))
                for n in np.flatnonzero(scores > -np.inf)
            ]
            for tokens, scores in zip(self.tokens, self.log_probs, strict=True)
        ]


class _Search(NamedTuple):
    place: Array
    tokens: Int[Array, "B W L"]
    log_probs: Float[Array, "B W"]  # -inf for a beam that has ended
    state: Any
    found: Texts


def text_beam_search(
    step: Step,
    state: Any,
    active: Bool[Array, "B"],
    width: int,
    limit: int,
    length_penalty: Array | float = 0.0,
    count: int = 1,
) -> Texts:
    """Finds texts of up to `limit` tokens. Each array of `state` starts with the axes B and W. Width 1 is greedy.

    A clip stops when no open beam could overtake any of its `count` best texts, however long that beam went on.
    `count` must not exceed `width`.
    """
    batch, steps = len(active), limit + 1
    clips = jnp.arange(batch)[:, None]
    discounts = length_discount(jnp.arange(steps + 1), length_penalty).repeat(count)

    def extend(search: _Search) -> _Search:
        place = search.place
        last = jnp.where(place > 0, search.tokens[:, :, place - 1], BOUNDARY)
        next_log_probs, state = step(last, place, search.state)
        # At most `width` continuations of a beam can survive, so keeping only its `width` best tokens loses nothing.
        next_log_probs, candidates = jax.lax.top_k(next_log_probs, min(width, next_log_probs.shape[-1]))
        log_probs, chosen = jax.lax.top_k((search.log_probs[..., None] + next_log_probs).reshape(batch, -1), width)
        sources, token = chosen // candidates.shape[-1], candidates.reshape(batch, -1)[clips, chosen]
        tokens = search.tokens[clips, sources].at[:, :, place].set(token)
        found = _record(search.found, place, tokens, jnp.where(token == BOUNDARY, log_probs, -jnp.inf), count)
        may_win = log_probs.max(-1) / discounts[-1] > jax.lax.top_k(found.log_probs / discounts, count)[0][:, -1]
        log_probs = jnp.where((token != BOUNDARY) & may_win[:, None], log_probs, -jnp.inf)
        state = jax.tree.map(lambda x: x[clips, sources], state) if width > 1 else state
        return _Search(place + 1, tokens, log_probs, state, found)

    start = _Search(
        jnp.zeros((), jnp.int32),
        jnp.zeros((batch, width, steps), jnp.int32),
        jnp.where(active[:, None] & (jnp.arange(width) == 0), 0.0, -jnp.inf),
        state,
        Texts(jnp.zeros((batch, len(discounts), steps), jnp.int32), jnp.full((batch, len(discounts)), -jnp.inf)),
    )
    end = jax.lax.while_loop(lambda s: (s.place < steps) & (s.log_probs > -jnp.inf).any(), extend, start)
    return _record(end.found, steps, end.tokens, end.log_probs, count)


def _record(found: Texts, length: Array | int, tokens: Array, log_probs: Array, count: int) -> Texts:
    log_probs, beams = jax.lax.top_k(log_probs, count)
    best = Texts(tokens[jnp.arange(len(tokens))[:, None], beams], log_probs)
    return jax.tree.map(
        lambda held, new: jax.lax.dynamic_update_slice_in_dim(held, new.astype(held.dtype), length * count, 1),
        found,
        best,
    )
