"""Connectionist temporal classification (Graves et al., 2006), computed along packed rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from consign_jax.ops.packing import PADDING, clip_slots, per_position, zero_padding
from consign_jax.types import BLANK

# Stands for log 0. A true -inf would make the gradient of logaddexp NaN.
IMPOSSIBLE = -1e30


def ctc_loss(
    logits: Float[Array, "B S V"], lengths: Int[Array, "B"], labels: Int[Array, "B L"], label_lengths: Int[Array, "B"]
) -> Float[Array, "B"]:
    """The negative log-likelihood of each label sequence. The blank is class 0.

    Steps and labels past the lengths may hold anything. A sequence that needs more steps than it has gets
    +inf and a zero gradient. One with a label outside 1..V-1 gets NaN.
    """
    lengths, labels, label_lengths = (jnp.asarray(x)[:, None] for x in (lengths, labels, label_lengths))
    return packed_ctc_loss(jnp.asarray(logits), jnp.zeros_like(lengths), lengths, labels, label_lengths)[:, 0]


@jax.jit
def packed_ctc_loss(
    logits: Float[Array, "R S V"],
    starts: Int[Array, "R M"],
    lengths: Int[Array, "R M"],
    labels: Int[Array, "R M L"],
    label_lengths: Int[Array, "R M"],
) -> Float[Array, "R M"]:
    """`ctc_loss` for clips that share rows: one scan per row, restarted at each clip's first step."""
    steps, classes = logits.shape[1:]
    is_label = jnp.arange(labels.shape[-1]) < label_lengths[..., None]
    out_of_range = (is_label & ((labels <= BLANK) | (labels >= classes))).any(-1)
    labels = jnp.where(is_label, labels, BLANK)
    repeats = (is_label[..., 1:] & (labels[..., 1:] == labels[..., :-1])).sum(-1)

    slots = clip_slots(starts, lengths, steps)
    # The lattice's states are the labels with a blank before, between and after them.
    states = jnp.full((*labels.shape[:2], 2 * labels.shape[-1] + 1), BLANK).at[..., 1::2].set(labels)
    states = per_position(states, slots)
    logits = zero_padding(logits, slots != PADDING).astype(jnp.float32)
    emissions = jnp.take_along_axis(logits, states, -1, mode="clip") - jax.nn.logsumexp(logits, -1, keepdims=True)
    may_skip = states != jnp.roll(states, 2, -1)
    restarts = jnp.arange(steps) == per_position(starts, slots)
    alphas = _forward(jnp.maximum(emissions, IMPOSSIBLE), may_skip, restarts)

    final = jnp.take_along_axis(alphas, (starts + lengths - 1)[..., None], axis=1, mode="clip")
    state = jnp.arange(final.shape[-1])
    is_end = (state == 2 * label_lengths[..., None]) | (state == 2 * label_lengths[..., None] - 1)
    loss = -jax.nn.logsumexp(jnp.where(is_end, final, IMPOSSIBLE), -1)
    loss = jnp.where(lengths > 0, loss, 0)
    loss = jnp.where((lengths < label_lengths + repeats) | (loss >= -IMPOSSIBLE), jnp.inf, loss)
    return jnp.where(out_of_range, jnp.nan, loss)


def _forward(emissions: Array, may_skip: Array, restarts: Array) -> Array:
    """The forward variables `[R, S, states]`."""
    rows, _, size = emissions.shape
    before_start = jnp.full((rows, size), IMPOSSIBLE).at[:, 0].set(0)

    def shifted(alpha: Array, by: int) -> Array:
        return jnp.pad(alpha, [(0, 0), (by, 0)], constant_values=IMPOSSIBLE)[:, :size]

    def step(alpha: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        emission, skip, restart = inputs
        alpha = jnp.where(restart[:, None], before_start, alpha)
        skipping = jnp.where(skip, shifted(alpha, 2), IMPOSSIBLE)
        alpha = jnp.logaddexp(jnp.logaddexp(alpha, shifted(alpha, 1)), skipping) + emission
        return alpha, alpha

    by_step = tuple(x.swapaxes(0, 1) for x in (emissions, may_skip, restarts))
    return jax.lax.scan(step, before_start, by_step)[1].swapaxes(0, 1)
