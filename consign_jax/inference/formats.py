"""Renders transcripts as text, JSON, subtitles and ELAN documents."""

import html
import json
import mimetypes
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pysubs2
from pympi import Elan

from consign_jax.files.keypoints import KEYPOINT_SUFFIXES
from consign_jax.inference.transcript import Transcript
from consign_jax.text.markup import xml_safe

# Subtitle formats and players read these as the start of a tag or a timing. An invisible joiner stops that.
_SUBTITLE_MARKUP = re.compile(r"[<{\\&]|--(?=>)|\d:(?=\d+:\d)")
_WORD_JOINER = "\u2060"


def render(transcript: Transcript, kind: str, folder: Path | None = None) -> str:
    """Returns the transcript in the format `kind`.

    `folder` is where the result will be saved. An ELAN document needs it for the relative path to its video.
    """
    if kind == "text":
        return f"{transcript}\n"
    if kind == "json":
        return json.dumps(transcript.to_dict(), ensure_ascii=False) + "\n"
    return _elan(transcript, folder or Path()) if kind == "eaf" else _subtitles(transcript, kind)


def _subtitles(transcript: Transcript, kind: str) -> str:
    """Returns subtitles with a cue for each sentence of a translator, or for each gloss of a recogniser."""
    subtitles = pysubs2.SSAFile()
    for start, end, text in _tier(transcript, "gloss" if transcript.sentences is None else "text"):
        text = _SUBTITLE_MARKUP.sub(lambda match: match[0] + _WORD_JOINER, xml_safe(text))
        if kind == "vtt":
            text = html.escape(re.sub(f"(?<=[<&-]){_WORD_JOINER}", "", text), quote=False)
        subtitles.append(pysubs2.SSAEvent(start, end, text=text))
    return subtitles.to_string(kind, keep_ssa_tags=True)


def _elan(transcript: Transcript, folder: Path) -> str:
    document, media = Elan.Eaf(author=""), Path(transcript.file)
    document.remove_tier("default")
    # The link is relative, because an absolute path would reveal this machine's folders to whoever gets the document.
    relative = Path(os.path.relpath(media.absolute(), folder.absolute())).as_posix()
    kind = mimetypes.guess_type(media)[0] or ("unknown" if media.suffix in KEYPOINT_SUFFIXES else "video/*")
    document.add_linked_file(f"file:///{media.name}", f"./{relative}".replace("./../", "../", 1), kind)
    for name in ("gloss", "confidence", *["text"] * (transcript.sentences is not None)):
        document.add_tier(name)
        for start, end, text in _tier(transcript, name):
            document.add_annotation(name, start, end, text)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + xml_safe(Elan.to_string(document))


def _tier(transcript: Transcript, name: str) -> Iterator[tuple[int, int, str]]:
    """Yields the start, the end and the label of each annotation in the tier `name`. Times are in milliseconds."""
    labelled = [(g.start, g.end, g.gloss if name == "gloss" else f"{g.confidence:.2f}") for g in transcript.glosses]
    if name == "text":
        labelled = [(s.start, s.end, s.text) for s in transcript.sentences or () if s.text]
    for start, end, text in labelled:
        yield round(1000 * start), max(round(1000 * end), round(1000 * start) + 1), text
