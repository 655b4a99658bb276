"""The manifest: one row per clip."""

import math
from pathlib import Path, PurePosixPath

from consign_jax.corpora.corpus import SPLIT_NAMES, Clip, Corpus, Problem
from consign_jax.corpora.tables import Row, read_rows
from consign_jax.errors import UserError
from consign_jax.files.video import Span
from consign_jax.text.vocabulary import split_glosses

MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.jsonl")


def read_manifest(path: Path) -> Corpus:
    clips: dict[str, Clip] = {}
    problems = []
    rows = list(read_rows(path))
    has_splits = any(row.cells.get("split") for row in rows)
    for row in rows:
        try:
            clip = _clip(row, path.parent, has_splits)
        except ValueError as error:
            problems.append(Problem(row.number, str(error)))
            continue
        if clip.id in clips:
            problems.append(Problem(row.number, f"the id {clip.id!r} is already used by row {clips[clip.id].row}"))
        else:
            clips[clip.id] = clip
    if not rows:
        raise UserError(f"{path} lists no clips.")
    return Corpus(path, tuple(clips.values()), tuple(problems))


def _clip(row: Row, folder: Path, has_splits: bool) -> Clip:
    if row.fault:
        raise ValueError(row.fault)
    cells = row.cells
    video, keypoints = (cells.get(name, "").replace("\\", "/") for name in ("video", "keypoints"))
    if not (video or keypoints):
        raise ValueError("names neither a video nor keypoints")
    split = cells.get("split", "") if has_splits else "train"
    if split.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split is {split!r}, not train, dev or test")
    span = Span(_seconds(cells, "start", 0.0), _seconds(cells, "end", math.inf))
    if span.end <= span.start:
        raise ValueError(f"the end ({span.end:g} s) is not after the start ({span.start:g} s)")
    return Clip(
        id=cells.get("id") or _default_id(video or keypoints, span),
        video=folder / video if video else None,
        keypoints=folder / keypoints if keypoints else None,
        glosses=split_glosses(cells.get("gloss", "")),
        text=cells.get("text", ""),
        signer=cells.get("signer", ""),
        split=SPLIT_NAMES[split.lower()],
        span=span,
        row=row.number,
    )


def _default_id(file: str, span: Span) -> str:
    name = PurePosixPath(file).as_posix()
    return name if span == Span() else f"{name}@{span.start:.3f}-{span.end:.3f}"


def _seconds(cells: dict[str, str], column: str, default: float) -> float:
    """Seconds with a decimal point or comma, or a clock time such as 1:02:03.5."""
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
