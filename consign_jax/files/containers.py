"""Checks whether a video file is as long as its header says. FFmpeg reads a truncated file without complaint."""

import struct
from pathlib import Path
from typing import BinaryIO

_MATROSKA, _SEGMENT = b"\x1aE\xdf\xa3", b"\x18S\x80g"
_FIRST_BOXES, _VITAL_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free"), (b"moov", b"moof", b"mdat")
# A recorder writes this in place of a length that it cannot know yet.
_UNKNOWN_RIFF = 0xFFFFFFFF


def container_kind(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(12)
    if start[4:8] in _FIRST_BOXES:
        return "mp4"
    return "matroska" if start[:4] == _MATROSKA else "avi" if start[:4] + start[8:] == b"RIFFAVI " else None


def missing_bytes(path: Path) -> int:
    """Returns how many bytes shorter the file is than its header says.

    The result is 0 for the kinds of file that state no length, such as MPEG streams and live WebM recordings.
    """
    size, kind = path.stat().st_size, container_kind(path)
    with path.open("rb") as file:
        return max(0, {"mp4": _mp4_end, "matroska": _matroska_end, "avi": _avi_end}[kind](file) - size) if kind else 0


def _mp4_end(file: BinaryIO) -> int:
    """Returns the offset at which the last essential box of an MP4 file should end.

    The file is a sequence of boxes, each of which starts with its length (ISO 14496-12). Other boxes do not count,
    because phones append data of their own.
    """
    at = end = 0
    while len(header := file.read(16)) >= 8:
        length, name = struct.unpack_from(">I4s", header)
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8:
            break
        at += length
        end = at if name in _VITAL_BOXES else end
        file.seek(min(at, 2**43))
    return end


def _matroska_end(file: BinaryIO) -> int:
    """Returns the offset at which a Matroska file should end, or 0 if the file does not say.

    The file is a header followed by a segment (RFC 8794). Each states its length in a field of variable size, and the
    first set bit of that field tells its size.
    """
    for name in (_MATROSKA, _SEGMENT):
        if file.read(4) != name or not (first := file.read(1)).strip(b"\0"):
            return 0
        size = 9 - first[0].bit_length()
        unknown = (1 << 7 * size) - 1
        if (length := int.from_bytes(first + file.read(size - 1)) & unknown) == unknown:
            return 0
        end = file.tell() + length
        file.seek(min(end, 2**43))
    return end


def _avi_end(file: BinaryIO) -> int:
    """Returns the offset at which an AVI file should end. A long file consists of several RIFF chunks."""
    end = 0
    while (header := file.read(8))[:4] == b"RIFF" and (length := int.from_bytes(header[4:], "little")) != _UNKNOWN_RIFF:
        end = file.tell() + length
        file.seek(end + length % 2)
    return end
