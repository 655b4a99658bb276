"""A corpus is a list of clips, wherever it came from."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from consign_jax.corpora.problems import Place, Problem, summarised
from consign_jax.errors import UserError, first_few, listing, option
from consign_jax.files.video import Span
from consign_jax.progress import log
from consign_jax.text.tokens import tidy_text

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
    place: Place = Place()
    features: Path | None = None
    feature_stride: int = 1  # Each row of features covers this many frames.
    # The corpus gives the frame rate and size for files that do not state their own.
    fps: float | None = None
    frame_size: tuple[int, int] | None = None

    def __str__(self) -> str:
        return f"{self.place} ({self.id})"

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.video, self.keypoints, self.features) if file]

    def with_defaults(self, fps: float | None, frame_size: tuple[int, int] | None) -> "Clip":
        """Returns the clip with this rate and size where it has none. A video always keeps its own size."""
        return replace(self, fps=self.fps or fps, frame_size=self.frame_size or (None if self.video else frame_size))

    def problem(self, message: str) -> Problem:
        return Problem(self.place, message, (*map(str, self.files), self.id))


@dataclass(frozen=True)
class Corpus:
    """Holds the clips of a corpus and the problems found in it so far.

    The problems are collected and not raised, so that faults in labels and faults in files are reported together.
    """

    source: Path
    clips: tuple[Clip, ...]
    problems: tuple[Problem, ...] = ()
    protocol: str | None = None  # This names the official scoring protocol of a known corpus.
    notes: tuple[str, ...] = ()  # These describe known oddities that the reader worked around.
    choices: tuple[str, ...] = ()  # These say which tiers and videos the reader chose.
    is_partial: bool = False  # If the annotation is unfinished, a clip may lack its glosses or its text.
    is_dictionary: bool = False  # A dictionary has few clips of each sign, so dev must not take a sign's last one.

    def has(self, column: str) -> bool:
        return any(getattr(clip, column) for clip in self.clips)

    def split(self, name: str) -> tuple[Clip, ...]:
        return tuple(clip for clip in self.clips if clip.split == name)

    def only(self, *splits: str) -> "Corpus":
        """Returns the corpus without the clips of the other splits, and without the problems of those clips."""
        dropped = {clip.place for clip in self.clips if clip.split not in splits}
        clips = tuple(clip for clip in self.clips if clip.split in splits)
        return replace(self, clips=clips, problems=tuple(p for p in self.problems if p.place not in dropped))

    def with_problems(self, problems: Iterable[Problem]) -> "Corpus":
        return replace(self, problems=(*self.problems, *problems))

    def with_failures(self, failures: Mapping[Clip, UserError]) -> "Corpus":
        return self.with_problems(clip.problem(str(error)) for clip, error in failures.items())

    def with_unique_ids(self) -> "Corpus":
        first: dict[str, Clip] = {}
        repeats = [clip for clip in self.clips if first.setdefault(clip.id, clip) is not clip]
        problems = [clip.problem(f"the id {clip.id!r} is already used by {first[clip.id].place}") for clip in repeats]
        return self.with_problems(problems)

    def needing_glosses(self) -> "Corpus":
        return self._needing("glosses", "gloss", "recognition")

    def needing_text(self) -> "Corpus":
        tidy = replace(self, clips=tuple(replace(clip, text=tidy_text(clip.text)) for clip in self.clips))
        return tidy._needing("text", "text", "translation")

    def _needing(self, field: str, column: str, job: str) -> "Corpus":
        if self.clips and not self.has(field):
            remedy = f"the tier with {option(f'{column}_tier')}"
            remedy = remedy if self.is_partial else f"the column with {option('columns')} {column}=NAME"
            raise UserError(f"{self.source} has no {field}, which {job} needs. Name {remedy}.")
        lacking = [clip for clip in self.clips if not getattr(clip, field)]
        if not (self.is_partial and lacking):
            return self.with_problems(clip.problem(f"the {column} is empty") for clip in lacking)
        places = first_few([str(clip.place) for clip in lacking])
        labelled = replace(self, clips=tuple(clip for clip in self.clips if getattr(clip, field)))
        return labelled.with_notes([f"left out {len(lacking)} of {len(self.clips)} clips, with no {field}: {places}"])

    def with_notes(self, notes: Iterable[str]) -> "Corpus":
        """Returns the corpus with these notes added, and logs each of them as a warning."""
        for note in (notes := tuple(notes)):
            log.warning(f"{self.source}: {note}")
        return replace(self, notes=(*self.notes, *notes))

    def raise_problems(self) -> None:
        if causes := summarised(self.problems):
            count = sum(len(cause.places) for cause in causes)
            lines = listing([cause.message for cause in causes])
            raise UserError(f"{self.source} has {count} problem{'s' * (count > 1)}:\n{lines}\nMend or remove these.")

    def with_dev_split(self, share: float, seed: int) -> "Corpus":
        """If there is no dev split, holds out a `share` of the train clips as one. The `seed` decides which clips."""
        train = self.split("train")
        if len(train) < (1 if self.split("dev") else 2):
            self.raise_problems()
            raise UserError(f"{self.source} has {len(train)} train clips. It needs one for train and one for dev.")
        if self.split("dev"):
            return self
        shuffled = sorted(train, key=lambda clip: hashlib.sha256(f"{seed} {clip.id}".encode()).digest())
        if self.is_dictionary:
            last_of_each = set({clip.glosses: clip for clip in shuffled}.values())
            shuffled = [clip for clip in shuffled if clip not in last_of_each]
        held_out = set(shuffled[: min(len(train) - 1, max(1, round(share * len(train))))])
        if not held_out:
            raise UserError(f"{self.source} has one recording of each sign. Add a second of some, to serve as dev.")
        log.info(f"{self.source} has no dev split: holding out {len(held_out)} of {len(train)} train clips")
        return replace(self, clips=tuple(replace(c, split="dev") if c in held_out else c for c in self.clips))
