"""The words in the names that people give to columns, tiers and files."""

import unicodedata

import regex

# Letters of one case, a capital with its small letters, or a script that has no case. Digits stay with their word.
_WORD = regex.compile(r"\p{Lu}?\p{Ll}+\d*|\p{Lu}+(?!\p{Ll})\d*|[\p{Lo}\p{Lm}]+\d*|\d+")


def name_words(name: str) -> list[str]:
    """In lower case and without accents: `RH-IDGloss S1` has rh, id, gloss and s1."""
    bare = regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", name))
    return [word.casefold() for word in _WORD.findall(bare)]
