"""Reads and writes manifests. A manifest is a table with one row for each clip."""

import csv
import io
import math
import os
import unicodedata
from contextlib import suppress
from pathlib import Path, PurePosixPath

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import SPLIT_NAMES, Clip, Corpus
from consign_jax.corpora.problems import Place, Problem
from consign_jax.corpora.tables import Row, read_table
from consign_jax.errors import UserError
from consign_jax.files.finder import FileFinder
from consign_jax.files.keypoints import KEYPOINT_SUFFIXES
from consign_jax.files.text import read_lines
from consign_jax.files.video import VIDEO_SUFFIXES, Span
from consign_jax.text.markup import guarded

MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.jsonl")
# These columns name files. Each maps to the suffixes that its cells may leave out.
_FILE_COLUMNS = {"video": VIDEO_SUFFIXES, "keypoints": KEYPOINT_SUFFIXES, "features": (".npy",)}


def read_manifest(path: Path, data: DataConfig) -> Corpus:
    clips, problems, finder = [], [], FileFinder()
    rows, notes = read_table(path, read_lines(path), list(_FILE_COLUMNS), data)
    if not rows:
        raise UserError(f"{path} lists no clips.")
    has_splits = any(row.cells.get("split") for row in rows)
    for row in rows:
        try:
            clips.append(_clip(row, path.parent, finder, has_splits))
        except ValueError as error:
            problems.append(Problem(Place(row.number), str(error)))
    return Corpus(path, tuple(clips), tuple(problems), notes=tuple(notes))


def manifest_text(corpus: Corpus, folder: Path) -> str:
    """Returns the corpus as the text of a CSV manifest, with paths that are relative to `folder`."""

    def cells(clip: Clip) -> dict[str, str]:
        files = {name: getattr(clip, name) for name in _FILE_COLUMNS}
        paths = {
            name: os.path.relpath(file.resolve(), folder.resolve()) if file else "" for name, file in files.items()
        }
        times = {
            name: f"{x:.3f}" if clip.span != Span() and x < math.inf else "" for name, x in clip.span._asdict().items()
        }
        labels = {"gloss": " ".join(clip.glosses), "text": clip.text, "signer": clip.signer, "split": clip.split}
        rare = {"feature_stride": str(clip.feature_stride) if clip.features else "", "fps": str(clip.fps or "")}
        return {name: guarded(cell) for name, cell in ({"id": clip.id} | paths | times | labels | rare).items()}

    rows, text = list(map(cells, corpus.clips)), io.StringIO()
    columns = ["id", "video", "start", "end", "gloss", "text", "signer", "split"]
    columns += [name for name in ("keypoints", "features", "feature_stride", "fps") if any(row[name] for row in rows)]
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def clip_id(cells: dict[str, str]) -> str:
    """Returns the row's id. A row without one is named after its first file and its span, or "" if it has no file."""
    file = next(filter(None, _files(cells)), None)
    if cells.get("id") or file is None:
        return cells.get("id", "")
    span = row_span(cells)
    return str(file) if span == Span() else f"{file}@{span.start:.3f}-{span.end:.3f}"


def _clip(row: Row, folder: Path, finder: FileFinder, has_splits: bool) -> Clip:
    if row.fault:
        raise ValueError(row.fault)
    cells = row.cells
    video, keypoints, features = (
        finder.find(folder / file, suffixes) if file else None
        for file, suffixes in zip(_files(cells), _FILE_COLUMNS.values(), strict=True)
    )
    if not (video or keypoints or features):
        raise ValueError("names neither a video nor keypoints nor features")
    split = cells.get("split", "") if has_splits else "train"
    if split.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split is {split!r}, not train, dev or test")
    stride = cells.get("feature_stride") or "1"
    if stride not in map(str, range(1, 65)):
        raise ValueError(f"the feature_stride is {stride!r}, not a whole number from 1 to 64")
    return Clip(
        id=clip_id(cells),
        video=video,
        keypoints=keypoints,
        glosses=tuple(cells.get("gloss", "").split()),
        text=cells.get("text", ""),
        signer=unicodedata.normalize("NFC", cells.get("signer", "")),
        split=SPLIT_NAMES[split.lower()],
        span=row_span(cells),
        place=Place(row.number),
        features=features,
        feature_stride=int(stride),
        fps=_frame_rate(cells["fps"]) if cells.get("fps") else None,
    )


def _frame_rate(text: str) -> float:
    """Parses a frame rate such as 29.97 or 30000/1001."""
    frames, _, seconds = text.replace(",", ".").partition("/")
    with suppress(ValueError, ZeroDivisionError):
        if 0 < (rate := float(frames) / float(seconds or 1)) <= 1000:
            return rate
    raise ValueError(f"the fps is {text!r}, not a frame rate")


def _files(cells: dict[str, str]) -> list[PurePosixPath | None]:
    return [PurePosixPath(cells[name].replace("\\", "/")) if cells.get(name) else None for name in _FILE_COLUMNS]


def row_span(cells: dict[str, str]) -> Span:
    span = Span(_seconds(cells, "start", 0.0), _seconds(cells, "end", math.inf))
    if span.end <= span.start:
        raise ValueError(f"the end ({span.end:g} s) is not after the start ({span.start:g} s)")
    return span


def _seconds(cells: dict[str, str], column: str, default: float) -> float:
    """Parses a cell that holds seconds, with a decimal point or comma, or a clock time such as 1:02:03.5."""
    text = cells.get(column, "")
    if not text:
        return default
    try:
        parts = [float(part) for part in text.replace(",", ".").split(":")]
    except ValueError:
        parts = []
    if not 1 <= len(parts) <= 3 or text.startswith("-") or not all(0 <= part < math.inf for part in parts):
        raise ValueError(f"the {column} is {text!r}, not a time in seconds")
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))
