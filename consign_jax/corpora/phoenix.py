"""Reads RWTH-PHOENIX-Weather 2014, its signer-independent part, and 2014T from their unpacked archives."""

from pathlib import Path
from typing import NamedTuple

from consign_jax.corpora.corpus import SPLITS, Clip, Corpus
from consign_jax.corpora.problems import Place, Problem
from consign_jax.errors import UserError
from consign_jax.files.text import read_lines
from consign_jax.text.vocabulary import split_glosses

_FPS, _FRAME_SIZE = 25.0, (210, 260)


class Edition(NamedTuple):
    labels: str  # This is the label file's path within the corpus's folder, with {} in place of the split.
    columns: tuple[str, ...]  # These hold the id, the signer, the glosses and, if there is one, the text.
    protocol: str

    def is_at(self, folder: Path) -> bool:
        return (folder / self.labels.format("train")).is_file()

    def read(self, folder: Path) -> Corpus:
        clips, problems = [], []
        for split in SPLITS:
            file = folder / self.labels.format(split)
            header, *rows = [line.split("|") for line in read_lines(file) or [""]]
            if absent := [column for column in self.columns if column not in header]:
                raise UserError(f"{file} has no {' or '.join(absent)} column. Unpack the archive again.")
            for number, row in enumerate(rows, start=2):
                place = Place(number, file.name)
                if len(row) == len(header):
                    name, signer, glosses, *text = (row[header.index(column)].strip() for column in self.columns)
                    video = _frame_folder(folder / "features" / "fullFrame-210x260px" / split / name)
                    labels = (split_glosses(glosses), "".join(text), signer, split)
                    clips.append(Clip(name, video, None, *labels, place=place, fps=_FPS, frame_size=_FRAME_SIZE))
                elif "".join(row).strip():
                    problems.append(Problem(place, f"has {len(row)} cells, the header {len(header)}"))
        return Corpus(folder, tuple(clips), tuple(problems), self.protocol)


def _frame_folder(clip: Path) -> Path:
    """Returns a clip's frame folder. Both corpora's labels name a subfolder `1`, but only the 2014 corpus has it."""
    return clip / "1" if (clip / "1").is_dir() else clip


PHOENIX14T = Edition(
    "annotations/manual/PHOENIX-2014-T.{}.corpus.csv", ("name", "speaker", "orth", "translation"), "phoenix14t"
)
PHOENIX14 = Edition("annotations/manual/{}.corpus.csv", ("id", "signer", "annotation"), "phoenix14")
PHOENIX14_SI5 = PHOENIX14._replace(labels="annotations/manual/{}.SI5.corpus.csv")
