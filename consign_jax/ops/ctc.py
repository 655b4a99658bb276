"""Connectionist temporal classification (Graves et al., 2006), computed along packed rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from consign_jax.ops.packing import PADDING, clip_slots, per_position, zero_padding
from consign_jax.types import BLANK

# This stands for log 0. A true -inf would make the gradient of logaddexp NaN.
IMPOSSIBLE = -1e30
# The loop is unrolled because, on a GPU, each iteration launches several kernels besides those of its steps.
_UNROLLED_STEPS = 16


def ctc_loss(
    logits: Float[Array, "B S V"], lengths: Int[Array, "B"], labels: Int[Array, "B L"], label_lengths: Int[Array, "B"]
) -> Float[Array, "B"]:
    """Returns the negative log-likelihood of each label sequence. The blank is class 0.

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
    """Returns `ctc_loss` for each of the M clips in each of R rows. `starts` and `lengths` are in steps.

    An empty slot has the length 0, and gets the loss 0. One scan walks each row, and starts afresh at each clip.
    """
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
    lattice = _Lattice(states, slots, starts, starts + lengths - 1, 2 * label_lengths)
    loss = -_log_likelihood(jnp.maximum(emissions, IMPOSSIBLE), lattice)
    loss = jnp.where(lengths > 0, loss, 0)
    loss = jnp.where((lengths < label_lengths + repeats) | (loss >= -IMPOSSIBLE), jnp.inf, loss)
    return jnp.where(out_of_range, jnp.nan, loss)


class _Lattice(NamedTuple):
    states: Int[Array, "R S N"]  # the class that each state emits
    slots: Int[Array, "R S"]
    first_steps: Int[Array, "R M"]
    last_steps: Int[Array, "R M"]
    last_states: Int[Array, "R M"]

    def entries(self, steps: Array, states: Array) -> Int[Array, "R S"]:
        """Returns where a walk enters each clip's lattice.

        `steps` and `states` hold one value for each clip. The result has the clip's state at the clip's step, and -1
        everywhere else.
        """
        is_entry = jnp.arange(self.slots.shape[1]) == per_position(steps, self.slots)
        return jnp.where(is_entry, per_position(states, self.slots), -1)

    def at_the_end(self, alphas: Float[Array, "R S N"]) -> Float[Array, "R M"]:
        final = jnp.take_along_axis(alphas, self.last_steps[..., None], axis=1, mode="clip")
        to_go = self.last_states[..., None] - jnp.arange(final.shape[-1])
        return jax.nn.logsumexp(jnp.where((to_go == 0) | (to_go == 1), final, IMPOSSIBLE), -1)


@jax.custom_jvp
def _log_likelihood(emissions: Float[Array, "R S N"], lattice: _Lattice) -> Float[Array, "R M"]:
    entries = lattice.entries(lattice.first_steps, jnp.zeros_like(lattice.last_states))
    return lattice.at_the_end(_walk(emissions, lattice.states, entries))


@_log_likelihood.defjvp
def _log_likelihood_derivative(primals: tuple[Array, _Lattice], tangents: tuple) -> tuple[Array, Array]:
    """Uses the fact that the derivative for an emission is the share of probability in the paths through it.

    One batched walk runs both forward and backward to find those shares.
    """
    emissions, lattice = primals
    forward = (emissions, lattice.states, lattice.entries(lattice.first_steps, jnp.zeros_like(lattice.last_states)))
    entries = lattice.entries(lattice.last_steps, emissions.shape[-1] - 1 - lattice.last_states)
    backward = (emissions[:, ::-1, ::-1], lattice.states[:, ::-1, ::-1], entries[:, ::-1])
    alphas, betas = jax.vmap(_walk)(*map(jnp.stack, zip(forward, backward, strict=True)))
    shares = jax.nn.softmax(alphas + (betas[:, ::-1, ::-1] - emissions))
    in_clip = lattice.slots[:, None] == jnp.arange(lattice.last_states.shape[1])[:, None]
    return lattice.at_the_end(alphas), jnp.where(in_clip, (shares * tangents[0]).sum(-1)[:, None], 0).sum(-1)


def _walk(emissions: Array, states: Array, entries: Array) -> Float[Array, "R S N"]:
    """Returns the log-probability of reaching each state at each step.

    At a step whose entry is not -1, the walk starts afresh, in the entry's state or the next one.
    """
    rows, _, size = emissions.shape

    def shifted(alpha: Array, by: int) -> Array:
        return jnp.pad(alpha, [(0, 0), (by, 0)], constant_values=IMPOSSIBLE)[:, :size]

    def step(alpha: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        emission, may_skip, entry = inputs
        skipping = jnp.where(may_skip, shifted(alpha, 2), IMPOSSIBLE)
        arriving = jnp.logaddexp(jnp.logaddexp(alpha, shifted(alpha, 1)), skipping)
        past_entry = jnp.arange(size) - entry[:, None]
        entering = jnp.where((past_entry == 0) | (past_entry == 1), 0, IMPOSSIBLE)
        alpha = jnp.where(entry[:, None] < 0, arriving, entering) + emission
        return alpha, alpha

    by_step = tuple(x.swapaxes(0, 1) for x in (emissions, states != jnp.roll(states, 2, -1), entries))
    start = jnp.full((rows, size), IMPOSSIBLE, emissions.dtype)
    return jax.lax.scan(step, start, by_step, unroll=_UNROLLED_STEPS)[1].swapaxes(0, 1)
