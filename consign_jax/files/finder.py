"""Finds files whose names were typed, or copied between systems, a little differently."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path


class FileFinder:
    """Finds a file even if its name differs in how accents are encoded (as on a Mac) or in case (as on Windows)."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, path: Path, suffixes: Collection[str] = ()) -> Path:
        """Returns the one file that matches `path`, perhaps with one of the `suffixes` added, or else `path` itself."""
        with suppress(OSError, ValueError):
            if not path.exists() and path.name:
                listing = self._listing(self.find(path.parent))
                fitting = [file for suffix in ("", *suffixes) for file in listing.get(_folded(path.name + suffix), ())]
                return fitting[0] if len(fitting) == 1 else path
        return path

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            for file in folder.iterdir():
                self._listings[folder][_folded(file.name)].append(file)
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
