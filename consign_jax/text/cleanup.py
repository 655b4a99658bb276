"""How the PHOENIX scorers simplify glosses before they compare them. docs/scoring.md lists the rules."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse, groupby

Glosses = Sequence[str]

_EMPTY = "[EMPTY]"
_MARKERS = ("__LEFTHAND__", "__EPENTHESIS__", "__EMOTION__")
_TOKEN_RULES_2014 = (
    ("loc-|cl-|qu-|poss-|lh-", ""),
    ("S0NNE", "SONNE"),
    ("HABEN2", "HABEN"),
    ("__(EMOTION|PU|LEFTHAND)__", ""),
    ("ZEIGEN$", "ZEIGEN-BILDSCHIRM"),
    ("(?<=[A-Z]{2})RAUM", ""),
    ("-PLUSPLUS", ""),
    ("^.*__EPENTHESIS__.*", ""),
)
_TOKEN_RULES_2014T = (
    (f"^.*({'|'.join(_MARKERS)}).*|^__[^_]*__$", ""),
    (r"\bloc-", ""),
    (r"-PLUSPLUS\b", ""),
    (r"\bcl-", ""),
    (r"\b([A-Z]+)RAUM\b", r"\1"),
)
# Fingerspelled letters are joined in a fixed series of passes. Each pass has a pattern that captures the two letters to
# join, and the text to put before them.
# A match consumes the characters around it, so some letters stay apart, as they do in published scores.
_LETTER_PASSES = (
    ("(^[A-Z]) ([A-Z][+ ])", ""),
    ("[ +]([A-Z]) ([A-Z] )", " "),
    *[("([ +][A-Z]) ([A-Z][+ ])", "")] * 3,
    *[(f"([ +]{sound}) ([A-Z][+ ])", "") for sound in ("SCH", "NN")],
    *[(f"([ +][A-Z]) ({ending})", "") for ending in ("NN[ +]", "[A-Z]$")],
)


def phoenix14_hypothesis(glosses: Glosses) -> Glosses:
    return _each_token(glosses, _TOKEN_RULES_2014) or [_EMPTY]


def phoenix14t_hypothesis(glosses: Glosses) -> Glosses:
    return _without_repeats(_each_token(glosses, _TOKEN_RULES_2014T)) or [_EMPTY]


def phoenix14t_reference(glosses: Glosses) -> Glosses:
    """Cleans a reference. Only repeated glosses of plain capitals merge, so `neg-HABEN neg-HABEN` stays two words."""
    runs = groupby(_join_phrases(_each_token(glosses, _TOKEN_RULES_2014T)))
    return [word for gloss, run in runs for word in ([gloss] if re.fullmatch("[A-Z]+", gloss) else run)]


def signjoey_2014(glosses: Glosses) -> Glosses:
    return _without_repeats(_join_phrases(_each_token(glosses, _TOKEN_RULES_2014)))


def signjoey_2014t(glosses: Glosses) -> Glosses:
    return _without_repeats(_join_phrases(_each_token(glosses, _TOKEN_RULES_2014T)))


def merged(glosses: Iterable[str], protocol: str) -> tuple[str, ...]:
    """Returns a model's glosses without those that `repeat_finder` finds."""
    return tuple(filterfalse(repeat_finder(protocol), glosses))


def repeat_finder(protocol: str) -> Callable[[str], bool]:
    """Returns a function that takes a model's glosses in turn, and says whether each is a repeat to leave out.

    The train labels of PHOENIX-2014 repeat glosses, so a model learns to, but its dev and test references do not. Two
    glosses count as the same if the scorer would make them so. Under all other protocols, repeats are real and stay.
    """
    last: list[str] = []

    def is_repeat(gloss: str) -> bool:
        nonlocal last
        before, cleaned = last, _each_token([gloss], _TOKEN_RULES_2014)
        last = cleaned or last
        return bool(cleaned) and cleaned == before

    return is_repeat if protocol in ("phoenix14", "signjoey14") else lambda gloss: False


def _each_token(glosses: Glosses, rules: Sequence[tuple[str, str]]) -> list[str]:
    lines = "\n".join(glosses)
    for pattern, replacement in rules:
        lines = re.sub(pattern, replacement, lines, flags=re.MULTILINE)
    return lines.split()


def _join_phrases(glosses: Glosses) -> list[str]:
    sentence = " ".join(glosses).replace("WIE AUSSEHEN", "WIE-AUSSEHEN")
    for letters, before in _LETTER_PASSES:
        sentence = re.sub(letters, before + r"\1+\2", sentence)
    return sentence.split()


def _without_repeats(glosses: Glosses) -> list[str]:
    return [gloss for gloss, _ in groupby(glosses)]
