"""Splits the names that people give to columns, tiers and files into words."""

import unicodedata

import regex

# A word is a run of letters of one case, a capital with its small letters, or a run of a script that has no case.
# Digits stay with the word before them.
_WORD = regex.compile(r"\p{Lu}?\p{Ll}+\d*|\p{Lu}+(?!\p{Ll})\d*|[\p{Lo}\p{Lm}]+\d*|\d+")


def name_words(name: str) -> list[str]:
    """Returns a name's words, in lower case and without accents. `RH-IDGloss S1` gives rh, id, gloss and s1."""
    bare = regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", name))
    return [word.casefold() for word in _WORD.findall(bare)]
