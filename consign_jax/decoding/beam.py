"""CTC prefix beam search (Hannun et al., 2014), batched and jitted, with an optional language model."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from consign_jax.decoding.language_model import END, LanguageModel
from consign_jax.types import BLANK

# A language model may favour a label that the network ranks low, so a search that uses one tries more labels at each
# step.
_FUSED_CANDIDATES = 32


class Beams(NamedTuple):
    """Distinct label sequences, best first. Places that no sequence fills have a score of -inf."""

    labels: Int[Array, "B W S"]  # zero past each length
    lengths: Int[Array, "B W"]
    log_probs: Float[Array, "B W"]  # These include the language model's log-probability, times its weight.


class _Prefixes(NamedTuple):
    labels: Int[Array, "W S"]
    lengths: Int[Array, "W"]
    shared: Int[Array, "W W"]  # the length of the common prefix of each pair
    ending_in_blank: Float[Array, "W"]
    ending_in_label: Float[Array, "W"]
    lm_states: Int[Array, "W"]
    lm_scores: Float[Array, "W"]


@functools.partial(jax.jit, static_argnames="width")
def beam_search(
    log_probs: Float[Array, "B S V"],
    lengths: Int[Array, "B"],
    width: int = 10,
    language_model: LanguageModel | None = None,
    lm_weight: float = 0.0,
) -> Beams:
    """Searches log-softmax outputs, whose class 0 is the blank. Steps past `lengths` may hold anything."""
    if width < 1:
        raise ValueError("width must be at least 1")
    batch, steps, classes = log_probs.shape
    zeros, nothing = jnp.zeros((batch, width), jnp.int32), jnp.full((batch, width), -jnp.inf)
    empty = _Prefixes(
        jnp.zeros((batch, width, steps), jnp.int32),
        zeros,
        jnp.zeros((batch, width, width), jnp.int32),
        nothing.at[:, 0].set(0),
        nothing,
        zeros + (0 if language_model is None else language_model.start),
        zeros.astype(jnp.float32),
    )

    def advance(prefixes: _Prefixes, step_log_probs: Array, is_real: Array) -> _Prefixes:
        extended = _extend(prefixes, step_log_probs.astype(jnp.float32), language_model, lm_weight)
        return jax.tree.map(lambda new, old: jnp.where(is_real, new, old), extended, prefixes)

    def advance_all(step: Array, prefixes: _Prefixes) -> _Prefixes:
        return jax.vmap(advance)(prefixes, log_probs[:, step], step < lengths)

    final = jax.lax.fori_loop(0, lengths.max(), advance_all, empty)
    scores = jnp.logaddexp(final.ending_in_blank, final.ending_in_label) + final.lm_scores
    if language_model is not None:
        scores += lm_weight * language_model.advance(final.lm_states, zeros + END, classes)[0]
    scores, order = jax.lax.top_k(scores, width)
    clips = jnp.arange(batch)[:, None]
    return Beams(final.labels[clips, order], final.lengths[clips, order], scores)


def _extend(
    prefixes: _Prefixes, log_probs: Float[Array, "V"], language_model: LanguageModel | None, lm_weight: float
) -> _Prefixes:
    labels, lengths, shared, in_blank, in_label, lm_states, lm_scores = prefixes
    width, steps = labels.shape
    total = jnp.logaddexp(in_blank, in_label)
    last = labels[jnp.arange(width), jnp.maximum(lengths - 1, 0)]

    def grown_by(label: Array) -> Array:
        """Returns the log-probabilities `[W, N]` of each prefix extended by each label.

        To repeat its last label, a prefix must have passed through a blank.
        """
        return jnp.where(last[:, None] == label, in_blank[:, None], total[:, None]) + log_probs[label]

    # is_parent[i, j] is true if prefix j is prefix i plus one label.
    is_parent = (shared == lengths[:, None]) & (shared == lengths - 1)
    is_parent &= (total > -jnp.inf) & (total > -jnp.inf)[:, None]
    inherited = jnp.where(is_parent, grown_by(last), -jnp.inf).max(0)
    kept_in_blank = total + log_probs[BLANK]
    kept_in_label = jnp.logaddexp(in_label + log_probs[last], inherited)

    # Without a language model, trying only the `width + 1` likeliest labels loses nothing. On the same prefix, at least
    # `width` of them beat any other label, since only one of them can be a repeat of the prefix's last label.
    count = width + 1 if language_model is None else max(width + 1, _FUSED_CANDIDATES)
    candidates = 1 + jax.lax.top_k(log_probs[1:], min(count, len(log_probs) - 1))[1]
    is_held = (is_parent[:, :, None] & (last[:, None] == candidates)).any(1)
    new = jnp.where(is_held, -jnp.inf, grown_by(candidates))
    new_states, new_lm_scores = (jnp.broadcast_to(x[:, None], new.shape) for x in (lm_states, lm_scores))
    if language_model is not None:
        lm_log_probs, new_states = language_model.advance(new_states, candidates, len(log_probs))
        new_lm_scores += lm_weight * lm_log_probs

    ranked = [jnp.logaddexp(kept_in_blank, kept_in_label) + lm_scores, (new + new_lm_scores).ravel()]
    chosen = jax.lax.top_k(jnp.concatenate(ranked), width)[1]
    is_new = chosen >= width
    source, column = jnp.divmod(jnp.maximum(chosen - width, 0), len(candidates))
    source = jnp.where(is_new, source, chosen)
    appended = is_new[:, None] & (jnp.arange(steps) == lengths[source, None])
    labels, shared = jnp.where(appended, candidates[column, None], labels[source]), shared[source][:, source]
    # A step adds at most one label, so what two prefixes share grows by at most one.
    following = jnp.take_along_axis(labels, shared, -1, mode="clip")
    return _Prefixes(
        labels,
        lengths[source] + is_new,
        shared + ((following == following.T) & (following != BLANK)),
        jnp.where(is_new, -jnp.inf, kept_in_blank[source]),
        jnp.where(is_new, new[source, column], kept_in_label[source]),
        jnp.where(is_new, new_states[source, column], lm_states[source]),
        jnp.where(is_new, new_lm_scores[source, column], lm_scores[source]),
    )
