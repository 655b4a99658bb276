"""Glosses and their class numbers."""

import unicodedata
from collections.abc import Iterable, Sequence


def split_glosses(line: str) -> tuple[str, ...]:
    """Splits on any white space. NFC makes the two ways of typing an accent one gloss."""
    return tuple(unicodedata.normalize("NFC", line).split())


class Vocabulary:
    """Glosses are numbered from 1. Class 0 is the CTC blank."""

    def __init__(self, glosses: Sequence[str]) -> None:
        self.glosses = tuple(glosses)
        self._numbers = {gloss: number for number, gloss in enumerate(self.glosses, start=1)}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]]) -> "Vocabulary":
        return cls(sorted({gloss for sentence in sentences for gloss in sentence}))

    @property
    def classes(self) -> int:
        return len(self.glosses) + 1

    def encode(self, glosses: Iterable[str]) -> tuple[int, ...]:
        return tuple(self._numbers[gloss] for gloss in glosses)

    def decode(self, labels: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.glosses[label - 1] for label in labels)
