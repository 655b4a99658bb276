"""Counts the substitutions, deletions and insertions between two word sequences."""

from collections.abc import Sequence
from typing import NamedTuple

import jiwer
import numpy as np

_SUBSTITUTION, _GAP = 4, 3


class Edits(NamedTuple):
    substitutions: int
    deletions: int
    insertions: int


def levenshtein_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> Edits:
    """Counts the edits of an alignment that has the fewest of them."""
    result = jiwer.process_words(" ".join(reference), " ".join(hypothesis))
    return Edits(result.substitutions, result.deletions, result.insertions)


def sclite_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> Edits:
    """Counts the edits in NIST sclite's alignment, where a substitution costs 4 and a deletion or an insertion 3."""
    numbers = {word: number for number, word in enumerate(hypothesis)}
    found = np.array([numbers[word] for word in hypothesis], np.int32)
    inserting = _GAP * np.arange(len(hypothesis) + 1, dtype=np.int32)
    cost = np.empty((len(reference) + 1, len(hypothesis) + 1), np.int32)
    cost[0] = inserting
    for i, word in enumerate(reference, start=1):
        row = cost[i - 1] + _GAP
        row[1:] = np.minimum(row[1:], cost[i - 1, :-1] + _SUBSTITUTION * (found != numbers.get(word, -1)))
        cost[i] = np.minimum.accumulate(row - inserting) + inserting

    # The path is traced back from the end. Ties go to the diagonal, then to an insertion, then to a deletion.
    i, j, substitutions, deletions, insertions = len(reference), len(hypothesis), 0, 0, 0
    while i or j:
        differs = bool(i and j) and reference[i - 1] != hypothesis[j - 1]
        if i and j and cost[i, j] == cost[i - 1, j - 1] + _SUBSTITUTION * differs:
            i, j, substitutions = i - 1, j - 1, substitutions + differs
        elif j and cost[i, j] == cost[i, j - 1] + _GAP:
            j, insertions = j - 1, insertions + 1
        else:
            i, deletions = i - 1, deletions + 1
    return Edits(substitutions, deletions, insertions)
