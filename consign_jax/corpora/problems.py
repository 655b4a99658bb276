"""Records what is wrong with a corpus and where, and groups the problems that have the same cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from consign_jax.errors import first_few

# If more problems than this have the same cause, they are reported in one message.
_LISTED_APART = 3
_PARTICULARS = re.compile(r"'[^']*'|\S*[/\\]\S*|[\d.,]*\d")


class Place(NamedTuple):
    row: int = 0  # Rows are numbered as a spreadsheet numbers them.
    table: str = ""  # This names the file, if the corpus has several.
    seconds: float | None = None  # This gives the place in a document that has a timeline instead of rows.

    def __str__(self) -> str:
        if self.seconds is not None:
            minutes, seconds = divmod(self.seconds, 60)
            return f"{self.table} at {minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return f"{self.table} row {self.row}".strip() if self.row or not self.table else self.table


class Problem(NamedTuple):
    place: Place
    message: str
    names: tuple[str, ...] = ()  # These are the names of its clip and files, which may appear in the message.


class Cause(NamedTuple):
    places: list[Place]
    message: str


def summarised(problems: Iterable[Problem]) -> list[Cause]:
    """Groups the problems by their cause, and returns the causes in the corpus's order.

    Messages that differ only in their names and numbers count as having the same cause.
    """
    alike = defaultdict(list)
    for problem in sorted(set(problems), key=lambda problem: (*_order(problem.place), problem.message)):
        wording = problem.message
        for name in problem.names:
            wording = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "", wording) if name in wording else wording
        alike[" ".join(_PARTICULARS.sub("", wording).split())].append(problem)
    causes = []
    for group in alike.values():
        if len(group) <= _LISTED_APART:
            causes += [Cause([place], f"{place}: {message}") for place, message, _ in group]
        else:
            (first, message, _), places = group[0], [problem.place for problem in group]
            others = first_few(list(map(str, places[1:7])))
            causes.append(Cause(places, f"{first}: {message} ({len(group)} times in all; also {others})"))
    return sorted(causes, key=lambda cause: _order(cause.places[0]))


def _order(place: Place) -> tuple[str, int]:
    return place.table, place.row
