"""Reads the times of a recording's sentences from subtitles, an ELAN document, or a table with `start` and `end`."""

import math
from pathlib import Path

import pysubs2

from consign_jax.config import DataConfig
from consign_jax.corpora.elan.reader import sentence_spans
from consign_jax.corpora.manifest import row_span
from consign_jax.corpora.tables import read_table
from consign_jax.errors import UserError
from consign_jax.files.text import read_lines
from consign_jax.files.video import Span
from consign_jax.progress import log


def read_segments(path: Path, data: DataConfig | None = None, recording: Path | None = None) -> list[Span]:
    """Returns the segments' spans. If an ELAN document links the `recording` with an offset, they include it."""
    kind, data = path.suffix.lower().removeprefix("."), data or DataConfig()
    if kind == "eaf":
        spans = sentence_spans(path, data, recording)
    elif kind in ("srt", "vtt"):
        cues = pysubs2.SSAFile.from_string("\n".join(read_lines(path)), kind)
        spans = [Span(cue.start / 1000, cue.end / 1000) for cue in cues]
    else:
        spans = []
        for row in read_table(path, read_lines(path), ("start",), data).rows:
            try:
                if row.fault or not row.cells.get("start") or (span := row_span(row.cells)).end == math.inf:
                    raise ValueError(row.fault or "a segment needs a start and an end")
            except ValueError as error:
                raise UserError(f"{path}, row {row.number}: {error}.") from error
            spans.append(span)
    if backwards := [span for span in spans if span.end < span.start]:
        raise UserError(f"{path}: the segment at {backwards[0].start:g} s ends before it starts.")
    if instants := [span for span in spans if span.end == span.start]:
        log.warning(f"{path}: left out {len(instants)} segments of no length, the first at {instants[0].start:g} s")
    if len(instants) == len(spans):
        raise UserError(f"{path} holds no segments.")
    return [span for span in spans if span.end > span.start]
