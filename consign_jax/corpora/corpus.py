"""A corpus is a list of clips, wherever it came from."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from consign_jax.errors import UserError, listing
from consign_jax.files.video import Span
from consign_jax.progress import log

SPLITS = ("train", "dev", "test")
SPLIT_NAMES = {
    "train": "train", "training": "train",
    "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "development": "dev",
    "test": "test", "testing": "test",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Clip:
    id: str
    video: Path | None = None
    keypoints: Path | None = None
    glosses: tuple[str, ...] = ()
    text: str = ""
    signer: str = ""
    split: str = "train"
    span: Span = Span()
    row: int = 0  # in the manifest, as a spreadsheet numbers it

    def __str__(self) -> str:
        return f"row {self.row} ({self.id})"


class Problem(NamedTuple):
    row: int
    message: str


@dataclass(frozen=True)
class Corpus:
    """`problems` travel with it, so that faults in labels and faults in files are reported together."""

    source: Path
    clips: tuple[Clip, ...]
    problems: tuple[Problem, ...] = ()

    def split(self, name: str) -> tuple[Clip, ...]:
        return tuple(clip for clip in self.clips if clip.split == name)

    def only(self, *splits: str) -> "Corpus":
        return replace(self, clips=tuple(clip for clip in self.clips if clip.split in splits))

    def with_problems(self, problems: Iterable[Problem]) -> "Corpus":
        return replace(self, problems=(*self.problems, *problems))

    def needing_glosses(self) -> "Corpus":
        if self.clips and not any(clip.glosses for clip in self.clips):
            raise UserError(f"{self.source} has no glosses. Recognition needs them, in a column named 'gloss'.")
        return self.with_problems(Problem(clip.row, "the gloss is empty") for clip in self.clips if not clip.glosses)

    def raise_problems(self) -> None:
        if self.problems:
            lines = [f"row {row}: {message}" for row, message in sorted(set(self.problems))]
            count = "1 problem" if len(lines) == 1 else f"{len(lines)} problems"
            raise UserError(f"{self.source} has {count}:\n{listing(lines)}\nMend or remove these rows.")

    def with_dev_split(self, share: float, seed: int) -> "Corpus":
        """Holds out a seeded part of train, if there is no dev split."""
        train = self.split("train")
        if len(train) < (1 if self.split("dev") else 2):
            self.raise_problems()
            raise UserError(f"{self.source} has {len(train)} train clips. It needs one for train and one for dev.")
        if self.split("dev"):
            return self
        shuffled = sorted(train, key=lambda clip: hashlib.sha256(f"{seed} {clip.id}".encode()).digest())
        held_out = set(shuffled[: min(len(train) - 1, max(1, round(share * len(train))))])
        log.info(f"{self.source} has no dev split: holding out {len(held_out)} of {len(train)} train clips")
        return replace(self, clips=tuple(replace(c, split="dev") if c in held_out else c for c in self.clips))
