"""Defines a transcript with its timed glosses and sentences, and works out the times of glosses."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from consign_jax.decoding.alignment import label_steps
from consign_jax.inference.alternatives import Alternative
from consign_jax.storage.model_folder import ModelCard


@dataclass(frozen=True)
class TimedGloss:
    gloss: str
    start: float  # seconds
    end: float
    confidence: float  # the gloss's highest probability at a step that emits it


@dataclass(frozen=True)
class TimedSentence:
    text: str
    start: float
    end: float
    cut: bool = False  # whether the text was cut off at the model's token limit


@dataclass(frozen=True)
class Transcript:
    """What a model read in one recording. `str()` gives its text, or else its glosses."""

    file: str
    glosses: tuple[TimedGloss, ...]
    sentences: tuple[TimedSentence, ...] | None = None  # None if the model is a recogniser
    notes: tuple[str, ...] = ()  # messages about the parts of the recording that were not read
    alternatives: tuple[Alternative, ...] = ()  # the n-best list, if it was asked for

    @property
    def text(self) -> str | None:
        return None if self.sentences is None else " ".join(s.text for s in self.sentences if s.text)

    def __str__(self) -> str:
        return " ".join(timed.gloss for timed in self.glosses) if self.text is None else self.text

    def to_dict(self) -> dict[str, Any]:
        sentences = {} if self.sentences is None else {"sentences": list(map(dataclasses.asdict, self.sentences))}
        fields = {"file": self.file, "glosses": list(map(dataclasses.asdict, self.glosses)), "text": self.text}
        optional = {"notes": list(self.notes), "alternatives": list(map(dataclasses.asdict, self.alternatives))}
        return fields | sentences | {name: values for name, values in optional.items() if values}


class Spike(NamedTuple):
    """The steps at which CTC emits a gloss."""

    label: int
    first: int
    stop: int
    confidence: float


def find_spikes(labels: Sequence[int], log_probs: np.ndarray) -> list[Spike]:
    return [
        Spike(label, steps.start, steps.stop, float(np.exp(log_probs[steps, label].max())))
        for label, steps in zip(labels, label_steps(log_probs, labels), strict=True)
    ]


def time_glosses(spikes: Sequence[Spike], card: ModelCard, start: float, frames: int) -> tuple[TimedGloss, ...]:
    """Returns a gloss with a start and an end for each spike.

    CTC marks a sign with only a brief spike. So each gloss extends halfway to its neighbours, but at most
    `card.sign_reach` seconds beyond its spike. The recording is `frames` frames long, and begins at `start` seconds.
    """
    stride, fps = card.architecture.stride, card.preprocessing.fps

    def seconds(step: float) -> float:
        # The strided layers centre each step on its first frame.
        return (step * stride - (stride - 1) / 2) / fps

    bounds = [0.0, *(seconds((before.stop + after.first) / 2) for before, after in pairwise(spikes)), frames / fps]
    return tuple(
        TimedGloss(
            card.glosses[spike.label - 1],
            start=round(start + max(bounds[index], seconds(spike.first) - card.sign_reach), 3),
            end=round(start + min(bounds[index + 1], seconds(spike.stop) + card.sign_reach), 3),
            confidence=round(spike.confidence, 4),
        )
        for index, spike in enumerate(spikes)
    )
