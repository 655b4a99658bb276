"""Works out how the glosses are separated in a table's gloss column."""

import ast
import re
from collections.abc import Callable, Sequence

from consign_jax.errors import UserError, option
from consign_jax.text.vocabulary import split_glosses

GlossSplitter = Callable[[str], tuple[str, ...]]

# `data.gloss_separator` is either the separating characters themselves or one of these two words.
SPACE, WHOLE = "space", "whole"
_SEPARATORS = "/,;|、，"  # noqa: RUF001
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LIST = re.compile(rf"[\[(]\s*(?:(?:{_QUOTED.pattern})[\s,]*)*[\])]")


def one_gloss(label: str) -> tuple[str, ...]:
    """Treats the label as one gloss. Its spaces become underscores, as scores and transcripts split at spaces."""
    return tuple(filter(None, ["_".join(split_glosses(label))]))


def splitter_for(separator: str) -> GlossSplitter:
    if separator in (SPACE, WHOLE):
        return split_glosses if separator == SPACE else one_gloss
    return lambda cell: tuple(gloss for part in cell.split(separator) for gloss in one_gloss(part))


def gloss_splitter(cells: Sequence[str], given: str | None) -> tuple[GlossSplitter, list[str]]:
    """Returns one splitting function for the whole column, and notes for the user on how it was chosen.

    A punctuation mark that only a few cells have is taken as part of their glosses, and not as a separator.
    """
    filled = list(filter(None, cells))
    if given or not filled:
        return splitter_for(given or SPACE), []
    if all(map(_LIST.fullmatch, filled)):
        return _quoted_items, []
    mark = max(_SEPARATORS, key=lambda mark: sum(mark in cell for cell in filled))
    marked = [cell for cell in filled if mark in cell]
    spaced = sum(any(len(part.split()) > 1 for part in cell.split(mark)) for cell in filled)
    if len(marked) <= spaced or len(marked) < len(filled) / 5:
        return split_glosses, []
    if len(marked) <= len(filled) / 2:
        raise UserError(
            f"{len(marked)} of {len(filled)} gloss cells hold {mark!r}, as in {marked[0]!r}. If that separates "
            f"glosses, give {option('gloss_separator')} '{mark}'; if not, give {option('gloss_separator')} {SPACE}"
        )
    split, in_brackets = splitter_for(mark), all(cell[0] + cell[-1] == "[]" for cell in filled)
    note = f"glosses are taken to be separated by {mark!r}. If they are not, give {option('gloss_separator')} {SPACE}"
    return (lambda cell: split(cell[1:-1])) if in_brackets else split, [note]


def _quoted_items(cell: str) -> tuple[str, ...]:
    """Returns the glosses in a cell that holds a list of strings, as Python, NumPy or JSON prints it."""
    try:
        return tuple(gloss for item in _QUOTED.findall(cell) for gloss in one_gloss(ast.literal_eval(item)))
    except (SyntaxError, ValueError) as error:
        raise UserError(f"the list of glosses {cell[:80]!r} cannot be read") from error
