"""CTC prefix beam search (Hannun et al., 2014), batched and jitted."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from consign_jax.types import BLANK


class Beams(NamedTuple):
    """Distinct label sequences, most likely first. Places that no sequence fills have a score of -inf."""

    labels: Int[Array, "B W S"]  # zero past each length
    lengths: Int[Array, "B W"]
    log_probs: Float[Array, "B W"]


class _Prefixes(NamedTuple):
    labels: Int[Array, "W S"]
    lengths: Int[Array, "W"]
    ending_in_blank: Float[Array, "W"]
    ending_in_label: Float[Array, "W"]


@functools.partial(jax.jit, static_argnames="width")
def beam_search(log_probs: Float[Array, "B S V"], lengths: Int[Array, "B"], width: int = 10) -> Beams:
    """Searches log-softmax outputs, whose class 0 is the blank. Steps past `lengths` may hold anything."""
    if width < 1:
        raise ValueError("width must be at least 1")
    batch, steps, _ = log_probs.shape
    nothing = jnp.full((batch, width), -jnp.inf)
    empty = _Prefixes(
        jnp.zeros((batch, width, steps), jnp.int32),
        jnp.zeros((batch, width), jnp.int32),
        nothing.at[:, 0].set(0),
        nothing,
    )

    def advance(prefixes: _Prefixes, step_log_probs: Array, is_real: Array) -> _Prefixes:
        extended = _extend(prefixes, step_log_probs.astype(jnp.float32))
        return jax.tree.map(lambda new, old: jnp.where(is_real, new, old), extended, prefixes)

    final = jax.lax.fori_loop(
        0, lengths.max(), lambda step, prefixes: jax.vmap(advance)(prefixes, log_probs[:, step], step < lengths), empty
    )
    return Beams(final.labels, final.lengths, jnp.logaddexp(final.ending_in_blank, final.ending_in_label))


def _extend(prefixes: _Prefixes, log_probs: Float[Array, "V"]) -> _Prefixes:
    labels, lengths, in_blank, in_label = prefixes
    width, steps = labels.shape
    total = jnp.logaddexp(in_blank, in_label)
    is_last = jnp.arange(steps) == lengths[:, None] - 1
    last = jnp.where(is_last, labels, BLANK).sum(-1)

    def grown_by(label: Array) -> Array:
        """`[W, N]`. To repeat its last label, a prefix must have passed through a blank."""
        return jnp.where(last[:, None] == label, in_blank[:, None], total[:, None]) + log_probs[label]

    # Prefix j is prefix i plus one label. The sequences themselves are compared, so nothing can collide.
    is_parent = (labels[:, None] == jnp.where(is_last, BLANK, labels)).all(-1)
    is_parent &= (lengths > 0) & (total > -jnp.inf) & (total > -jnp.inf)[:, None]
    inherited = jnp.where(is_parent, grown_by(last), -jnp.inf).max(0)
    kept_in_blank = total + log_probs[BLANK]
    kept_in_label = jnp.logaddexp(in_label + log_probs[last], inherited)

    # Any other label is beaten by `width` of these on the same prefix (one may be its repeat): the cut is exact.
    candidates = 1 + jax.lax.top_k(log_probs[1:], min(width + 1, len(log_probs) - 1))[1]
    is_held = (is_parent[:, :, None] & (last[:, None] == candidates)).any(1)
    new = jnp.where(is_held, -jnp.inf, grown_by(candidates))

    scores, chosen = jax.lax.top_k(jnp.concatenate([jnp.logaddexp(kept_in_blank, kept_in_label), new.ravel()]), width)
    is_new = chosen >= width
    source, column = jnp.divmod(jnp.maximum(chosen - width, 0), len(candidates))
    source = jnp.where(is_new, source, chosen)
    appended = is_new[:, None] & (jnp.arange(steps) == lengths[source, None])
    return _Prefixes(
        jnp.where(appended, candidates[column, None], labels[source]),
        lengths[source] + is_new,
        jnp.where(is_new, -jnp.inf, kept_in_blank[source]),
        jnp.where(is_new, scores, kept_in_label[source]),
    )
