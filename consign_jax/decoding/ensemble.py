"""Combines the heads' outputs into one label sequence per clip."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from consign_jax.config import Decoding
from consign_jax.decoding.batches import bucket, map_batches
from consign_jax.decoding.beam import beam_search
from consign_jax.decoding.greedy import greedy_decode
from consign_jax.decoding.language_model import LanguageModel, sentence_log_probs
from consign_jax.ops.ctc import ctc_loss
from consign_jax.types import Hypothesis, best_hypothesis

# Log-probabilities [steps, classes], by head and then by clip.
HeadOutputs = Mapping[str, Sequence[np.ndarray]]
Labels = tuple[int, ...]
# A language model and its weight.
Fusion = tuple[LanguageModel | None, float]

# A search's steps are too small to spread over a CPU's cores, so several batches run at once.
_THREADS = 3


def ensemble_rules(heads: Sequence[str]) -> tuple[str, ...]:
    """Returns the decoding rules that `heads` allow, with the most robust first."""
    if heads and heads[0].endswith("_front"):
        # A front end's head is much weaker than its stream's, so it is only ever a second opinion.
        return (heads[-1], "rescore", "mean")
    return ("rescore", "mean", *heads[::-1]) if len(heads) > 1 else tuple(heads)


class Decoder:
    """Decodes the same outputs under many settings, and runs no search twice.

    A rule says how the heads are combined. A head's name decodes that head alone. "mean" decodes the mean of the
    ensemble's probabilities, as in the paper. "rescore" ranks all heads' hypotheses by their likelihood under every
    head, and so is not hurt when heads spike at different steps.
    """

    def __init__(
        self, outputs: HeadOutputs, ensemble: Sequence[str], language_model: LanguageModel | None = None
    ) -> None:
        self.heads, self.ensemble = tuple(outputs), ensemble
        self._outputs = dict(outputs)
        self._language_model = jax.device_put(language_model)
        self._candidates: dict[tuple[str, int, float], list[list[Hypothesis]]] = {}

    def decode(self, settings: Decoding) -> list[Labels]:
        candidates = self.candidates(settings.rule, settings.beam_width, settings.lm_weight)
        return [best_hypothesis(found, settings.length_penalty).labels for found in candidates]

    def log_probs(self, rule: str) -> Sequence[np.ndarray]:
        """Returns each clip's per-step log-probabilities under a rule. "rescore" takes the ensemble's last head."""
        if rule == "mean" and rule not in self._outputs:
            by_clip = zip(*(self._outputs[head] for head in self.ensemble), strict=True)
            self._outputs[rule] = [functools.reduce(np.logaddexp, x) - np.float32(np.log(len(x))) for x in by_clip]
        return self._outputs[self.ensemble[-1] if rule == "rescore" else rule]

    def candidates(self, rule: str, width: int, lm_weight: float = 0.0) -> list[list[Hypothesis]]:
        key = (rule, width, lm_weight)
        if key not in self._candidates and rule == "rescore":
            self._candidates[key] = self._rescore(width, lm_weight)
        elif key not in self._candidates:
            self._candidates[key] = _search(self.log_probs(rule), width, self._fusion(lm_weight))
        return self._candidates[key]

    def _fusion(self, lm_weight: float) -> Fusion:
        return (self._language_model if lm_weight else None, lm_weight)

    def _rescore(self, width: int, lm_weight: float) -> list[list[Hypothesis]]:
        by_clip = zip(*(self.candidates(head, width, lm_weight) for head in self.ensemble), strict=True)
        pools = [sorted({hypothesis.labels for found in heads for hypothesis in found}) for heads in by_clip]
        scores = [_likelihoods(self._outputs[head], pools, self._fusion(lm_weight)) for head in self.ensemble]
        return [
            list(map(Hypothesis, pool, np.mean([by_head[clip] for by_head in scores], axis=0).tolist()))
            for clip, pool in enumerate(pools)
        ]


def _batch_steps() -> int:
    """Returns how many steps a batch may hold, over all its clips.

    A search's steps run one after another, so only many clips at once keep an accelerator busy.
    """
    return 2048 if jax.default_backend() == "cpu" else 16384


def _search(log_probs: Sequence[np.ndarray], width: int, fusion: Fusion) -> list[list[Hypothesis]]:
    if width == 0:
        return [[Hypothesis(greedy_decode(clip), float(clip.max(-1).sum()))] for clip in log_probs]

    def search(clips: list[int], padded: np.ndarray, lengths: np.ndarray) -> Iterator[list[Hypothesis]]:
        for beam in zip(*jax.device_get(beam_search(padded, lengths, width, *fusion)), strict=True):
            places = zip(*beam, strict=True)
            yield [Hypothesis(tuple(row[:n].tolist()), float(score)) for row, n, score in places if score > -np.inf]

    return map_batches(search, log_probs, _batch_steps(), _THREADS)


def _likelihoods(
    log_probs: Sequence[np.ndarray], pools: Sequence[Sequence[Labels]], fusion: Fusion
) -> list[np.ndarray]:
    """Returns the exact log-likelihood of each sequence in each clip's pool, plus its weighted language model score."""

    def score(clips: list[int], padded: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        count = max(len(pools[clip]) for clip in clips)
        longest = max(len(labels) for clip in clips for labels in pools[clip])
        sequences = np.zeros((bucket(count, 32), len(padded), bucket(longest, 16)), np.int32)
        for row, clip in enumerate(clips):
            for place, labels in enumerate(pools[clip]):
                sequences[place, row, : len(labels)] = labels
        losses = np.asarray(_pool_losses(padded, lengths, sequences, count, fusion))
        return [-losses[: len(pools[clip]), row] for row, clip in enumerate(clips)]

    return map_batches(score, log_probs, _batch_steps(), _THREADS)


@jax.jit
def _pool_losses(log_probs: Array, lengths: Array, sequences: Array, count: Array, fusion: Fusion) -> Array:
    language_model, lm_weight = fusion

    def score(place: Array, losses: Array) -> Array:
        labels = sequences[place]
        loss = ctc_loss(log_probs, lengths, labels, (labels > 0).sum(-1))
        if language_model is not None:
            loss -= lm_weight * sentence_log_probs(language_model, labels, log_probs.shape[-1])
        return losses.at[place].set(loss)

    return jax.lax.fori_loop(0, count, score, jnp.zeros(sequences.shape[:2]))
