"""Reads one ELAN document: its tiers, with times for every annotation, and the recordings that it links."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from pympi import Elan

from consign_jax.errors import UserError
from consign_jax.files.finder import FileFinder
from consign_jax.files.text import check_size
from consign_jax.files.video import Span

_SOUND_SUFFIXES = (".wav", ".mp3", ".flac", ".m4a", ".aif", ".aiff")


class Annotation(NamedTuple):
    start: float
    end: float
    value: str


class Tier(NamedTuple):
    name: str
    participant: str
    annotations: list[Annotation]  # They are sorted by their start.

    @property
    def labelled(self) -> list[Annotation]:
        return [annotation for annotation in self.annotations if annotation.value]


class Media(NamedTuple):
    file: Path
    offset: float  # The document's timeline starts this many seconds into the file.


class Document(NamedTuple):
    tiers: list[Tier]
    media: list[Media]  # Sound files are left out.


def open_document(file: Path, finder: FileFinder) -> Document:
    check_size(file)
    try:
        parsed = Elan.Eaf(str(file), suppress_version_warning=True)
        timeline = _Timeline(parsed)
        tiers = [Tier(name, _participant(parsed, name), timeline.annotations(name)) for name in parsed.tiers]
        return Document(tiers, list(_media(parsed, file, finder)))
    except Exception as error:  # The library raises a bare Exception, and trusts what it has parsed.
        raise UserError(f"{file} cannot be read as an ELAN document") from error


def _participant(parsed: Any, tier: str) -> str:
    attributes = parsed.tiers[tier][2]
    own, parent = (attributes.get("PARTICIPANT") or "").strip(), attributes.get("PARENT_REF")
    return own or (_participant(parsed, parent) if parent in parsed.tiers else "")


class _Timeline:
    """Gives every annotation its times. As in ELAN, those without times share the time around them equally."""

    def __init__(self, parsed: Any) -> None:
        self._parsed, self._slots = parsed, dict(parsed.timeslots)
        self._spans: dict[str, dict[str, Span]] = {}

    def annotations(self, tier: str) -> list[Annotation]:
        aligned, referring = self._parsed.tiers[tier][:2]
        values = {key: row[2] for key, row in aligned.items()} | {key: row[1] for key, row in referring.items()}
        found = [Annotation(*span, (values[key] or "").strip()) for key, span in self._spans_of(tier).items()]
        return sorted(found, key=lambda annotation: annotation.start)

    def _spans_of(self, tier: str) -> dict[str, Span]:
        if tier not in self._spans:
            aligned, referring, attributes = self._parsed.tiers[tier][:3]
            # A parent goes first, because its children share its time slots.
            parents = self._spans_of(attributes["PARENT_REF"]) if attributes.get("PARENT_REF") else {}
            self._fill_slots({row[0]: row[1] for row in aligned.values()})
            spans = {key: Span(*(self._slots[slot] / 1000 for slot in row[:2])) for key, row in aligned.items()}
            self._spans[tier] = spans | _subdivided(referring, parents)
        return self._spans[tier]

    def _fill_slots(self, ends: dict[str, str]) -> None:
        """Gives a time to each of a tier's slots that has none.

        `ends` maps the start slot of each of the tier's annotations to its end slot.
        """
        for first in [slot for slot in ends if self._slots[slot] is not None]:
            chain = [first, ends[first]]
            while self._slots[chain[-1]] is None and chain[-1] in ends and len(chain) <= len(ends):
                chain.append(ends[chain[-1]])
            if self._slots[chain[-1]] is not None:
                self._spread(chain)
        # A slot that no chain reaches gets a time between its neighbours in the document's order of slots.
        if any(self._slots[slot] is None for pair in ends.items() for slot in pair):
            self._spread(list(self._slots))

    def _spread(self, slots: list[str]) -> None:
        known = {place: self._slots[slot] for place, slot in enumerate(slots) if self._slots[slot] is not None} or {
            0: 0
        }
        times = np.interp(range(len(slots)), list(known), list(known.values()))
        self._slots.update(zip(slots, times.round().tolist(), strict=True))


def _subdivided(referring: dict[str, Any], parents: dict[str, Span]) -> dict[str, Span]:
    def place(key: str) -> int:
        previous = referring[key][2]
        return 1 + place(previous) if previous in referring else 0

    children = defaultdict(list)
    for key, (parent, *_) in referring.items():
        if parent in parents:
            children[parent].append(key)
    spans: dict[str, Span] = {}
    for parent, keys in children.items():
        bounds = np.linspace(*parents[parent], len(keys) + 1).round(3).tolist()
        spans |= dict(zip(sorted(keys, key=place), map(Span, bounds, bounds[1:]), strict=True))
    return spans


def _media(parsed: Any, file: Path, finder: FileFinder) -> Iterator[Media]:
    """Yields the linked recordings, looking for each at its relative link, beside the document and at its full link."""
    for link in parsed.media_descriptors:
        relative, full = (
            (link.get(key) or "").removeprefix("file:").replace("\\", "/")
            for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
        )
        name = PurePosixPath(full or relative).name
        if (link.get("MIME_TYPE") or "").startswith("audio") or name.lower().endswith(_SOUND_SUFFIXES):
            continue
        typed = [spelling for text in (relative, name, full) if text for spelling in (text, unquote(text))]
        places = [finder.find(file.parent / text) for text in typed]
        yield Media(next(filter(Path.exists, places), places[0]), float(link.get("TIME_ORIGIN") or 0) / 1000)
