"""A gloss n-gram with Witten-Bell smoothing, stored as an automaton that a jitted search can walk."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.errors import UserError
from consign_jax.types import BLANK, AnyArray

# The blank is never a label, so its number is free to mean "the sentence ends".
END = BLANK
_BEGIN = -1
_NEVER = np.array(-np.inf, np.float32)


class LanguageModel(NamedTuple):
    """An n-gram as an automaton, in which each state is a context seen in training.

    State 0 is the empty context, and has an arc for every label.
    """

    start: AnyArray  # the state before the first label
    arc_keys: AnyArray  # [arcs], sorted. Each key is state * classes + label.
    arc_log_probs: AnyArray  # [arcs]
    arc_targets: AnyArray  # [arcs]
    # Both arrays are [states, order]. `fallbacks` lists each context and then its ever shorter suffixes, and
    # `fallback_costs` has the log weight of backing off to each of them.
    fallbacks: AnyArray
    fallback_costs: AnyArray
    # The log weight of beginning another sentence where one could end. With -inf, a text is only ever one sentence.
    restart: AnyArray = _NEVER

    def advance(self, states: Array, labels: Array, classes: int) -> tuple[Array, Array]:
        """Returns the log-probability of each label after each state, and the state that follows.

        A label goes on with its sentence or begins the next, whichever is likelier.
        """
        going_on, state_after = self._arc(states, labels, classes)
        ending, _ = self._arc(states, jnp.array(END), classes)
        beginning, first_state = self._arc(jnp.asarray(self.start), labels, classes)
        restarting = jnp.where(labels == END, -jnp.inf, self.restart + ending + beginning)
        return jnp.maximum(going_on, restarting), jnp.where(restarting > going_on, first_state, state_after)

    def _arc(self, states: Array, labels: Array, classes: int) -> tuple[Array, Array]:
        keys = self.fallbacks[states] * classes + labels[..., None]
        arcs = jnp.minimum(jnp.searchsorted(self.arc_keys, keys), len(self.arc_keys) - 1)
        longest = (self.arc_keys[arcs] == keys).argmax(-1, keepdims=True)
        arc = jnp.take_along_axis(arcs, longest, -1)[..., 0]
        cost = jnp.take_along_axis(jnp.broadcast_to(self.fallback_costs[states], keys.shape), longest, -1)[..., 0]
        return self.arc_log_probs[arc] + cost, self.arc_targets[arc]


def build_language_model(
    sentences: Iterable[Sequence[int]], classes: int, order: int, restarts: bool = False
) -> LanguageModel:
    """Returns an n-gram of that `order` for `beam_search`. The `sentences` hold labels from 1 to `classes` - 1.

    With `restarts`, it also scores several sentences in a row, as a long recording has them.
    """
    followers: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
    for sentence in sentences:
        padded = (_BEGIN, *sentence, END)
        for position in range(1, len(padded)):
            for length in range(min(order, position + 1)):
                followers[padded[position - length : position]][padded[position]] += 1
    states = {context: state for state, context in enumerate(sorted(followers, key=lambda c: (len(c), c)))}
    if len(states) * classes >= 2**31:
        raise UserError(f"A language model of order {order} is too large for this corpus. Lower decoding.lm_order.")

    def state_after(labels: tuple[int, ...]) -> int:
        return next(states[labels[i:]] for i in range(len(labels) + 1) if labels[i:] in states)

    probabilities: dict[tuple[int, ...], float] = {}
    arcs, fallbacks, costs = [], np.zeros((len(states), order), np.int32), np.zeros((len(states), order), np.float32)
    for context, state in states.items():
        counts = followers[context]
        # In Witten-Bell smoothing, the more distinct labels follow a context, the more weight the shorter one gets.
        total = counts.total() + len(counts)
        for label in sorted(counts) if context else range(classes):
            shorter = probabilities[(*context[1:], label)] if context else 1 / classes
            probabilities[(*context, label)] = probability = (counts[label] + len(counts) * shorter) / total
            arcs.append((state * classes + label, math.log(probability), state_after((*context, label))))
        if context:
            fallbacks[state] = [state, *fallbacks[states[context[1:]], :-1]]
            costs[state, 1:] = math.log(len(counts) / total) + costs[states[context[1:]], :-1]
    keys, log_probs, targets = zip(*arcs, strict=True)
    return LanguageModel(
        np.array(state_after((_BEGIN,)), np.int32),
        np.array(keys, np.int32),
        np.array(log_probs, np.float32),
        np.array(targets, np.int32),
        fallbacks,
        costs,
        np.zeros((), np.float32) if restarts else _NEVER,
    )


def sentence_log_probs(model: LanguageModel, labels: Array, classes: int) -> Array:
    """Returns the log-probability of each sentence in `labels[B, L]`, including its end. Padding must be zeros."""

    def step(carry: tuple[Array, Array], label: Array) -> tuple[tuple[Array, Array], Array]:
        states, ended = carry
        log_probs, states = model.advance(states, label, classes)
        return (states, ended | (label == END)), jnp.where(ended, 0, log_probs)

    start = (jnp.full(len(labels), model.start), jnp.zeros(len(labels), bool))
    return jax.lax.scan(step, start, jnp.pad(labels, [(0, 0), (0, 1)]).T)[1].sum(0)
