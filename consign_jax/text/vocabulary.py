"""Maps glosses, or tokens of text, to class numbers and back."""

import unicodedata
from collections.abc import Iterable, Sequence


def split_glosses(line: str) -> tuple[str, ...]:
    """Splits on any white space. The line is normalised to NFC, so both ways to type an accent give the same gloss."""
    return tuple(unicodedata.normalize("NFC", line).split())


class Vocabulary:
    """Entries are numbered from 1. Class 0 is the CTC blank, or the boundary of a text."""

    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = tuple(entries)
        self.numbers = {entry: number for number, entry in enumerate(self.entries, start=1)}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]]) -> "Vocabulary":
        return cls(sorted({entry for sentence in sentences for entry in sentence}))

    @property
    def classes(self) -> int:
        return len(self.entries) + 1

    def encode(self, entries: Iterable[str]) -> tuple[int, ...]:
        return tuple(self.numbers[entry] for entry in entries)

    def decode(self, labels: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.entries[label - 1] for label in labels)
