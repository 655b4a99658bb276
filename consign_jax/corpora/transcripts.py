"""Reads a file of references or hypotheses, and decides its format by the rules that docs/scoring.md states."""

import functools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import SPLIT_NAMES
from consign_jax.corpora.manifest import clip_id
from consign_jax.corpora.tables import has_header, is_json_lines, read_table
from consign_jax.errors import UserError
from consign_jax.files.text import read_lines
from consign_jax.progress import log

MAX_WORDS = 10_000
_NIST_SUFFIXES, _TABLE_SUFFIXES = (".ctm", ".stm", ".trn"), (".csv", ".tsv", ".jsonl", ".json")
_LINE_PATTERNS = {
    "tab": re.compile(r"(?P<id>[^\t]*\S) *\t(?P<text>[^\t]*)\t*|(?P<alone>\S+|[^\t]+\.\w{2,4}) *"),
    "bar": re.compile(r"\s*(?P<id>[^|\s]+)\s*\|(?P<text>[^|]*)"),
    "trn": re.compile(r"(?P<text>.*)\((?P<id>[^()\s]+)\)\s*"),
    "kaldi": re.compile(r"\s*(?P<id>\S+)(?P<text>.*)"),
}
_LAYOUTS = {"tab": "id<TAB>WORDS", "bar": "id|WORDS", "trn": "WORDS (id)", "kaldi": "id WORDS"}
_LIKE_AN_ID = re.compile(r"\d|[^_]_[^_]|\w[/.]\w")
# Only decimals show that a file has times, because a whole number may be a gloss.
_DECIMAL = re.compile(r"\s\d+\.\d")
# From this many lines on, real sentences are unlikely all to start with a word that appears nowhere else.
_MANY_LINES = 20


class Line(NamedTuple):
    row: int
    text: str
    id: str | None = None  # This is None in a file of plain lines.
    split: str | None = None
    file: str = ""  # This is the recording's path, which matches `transcribe`'s output to its manifest row.


class Transcripts(NamedTuple):
    path: Path
    format: str
    lines: list[Line]


class TranscriptFile:
    def __init__(self, path: Path, column: str, data: DataConfig | None = None) -> None:
        """`column` is "gloss" or "text"."""
        self.path, self._column, self._data = path, column, data or DataConfig()
        self._texts = [unicodedata.normalize("NFC", text) for text in read_lines(path)]
        self._filled = [text for text in self._texts if text.strip()]
        self.read = functools.cache(self._read)

    def formats(self, given: str | None = None) -> list[str]:
        """Returns the file's possible formats: one, or two if a word in each line may or may not be an id."""
        suffix, filled = self.path.suffix.lower(), self._filled
        is_table = is_json_lines(self._texts, strictly=True) or has_header(self._texts)
        if suffix in _NIST_SUFFIXES:
            return [suffix[1:]]
        if given and not (is_table and suffix in _TABLE_SUFFIXES):
            return [given]
        if is_table or (suffix in _TABLE_SUFFIXES and suffix != ".tsv"):
            return ["table"]
        for name in ("stm", "ctm"):
            if all(_is_timed(text.split(), name) for text in filled) and any(map(_DECIMAL.search, filled)):
                return [name]
        for name, mark in (("tab", "\t"), ("bar", "|")):
            if any(mark in text for text in filled) and all(map(_LINE_PATTERNS[name].fullmatch, filled)):
                return [name]
        if suffix == ".tsv":
            return ["table"]
        for name in ("trn", "kaldi"):
            if found := self._with_bare_ids(name):
                return found
        return ["lines"]

    def possible_ids(self, name: str) -> list[str]:
        """Returns the ids that the file would have in the format `name`, or an empty list if a line does not fit it."""
        matches = list(map(_LINE_PATTERNS[name].fullmatch, self._filled))
        return [match["id"] for match in matches if match] if all(matches) else []

    def _read(self, name: str) -> Transcripts:
        if name in _LINE_PATTERNS:
            lines = list(self._with_ids(name))
        elif name == "lines":
            lines = [Line(row, text) for row, text in enumerate(self._texts, start=1)]
        else:
            lines = list({"table": self._table, "ctm": self._ctm, "stm": self._stm}[name]())
        rows: dict[str, int] = {}
        for line in lines:
            if len(line.text.split()) > MAX_WORDS or len(line.text) > 20 * MAX_WORDS:
                raise self._error(line.row, f"this is too long for one sentence; the limit is {MAX_WORDS:,} words")
            if line.id is not None and rows.setdefault(line.id, line.row) != line.row:
                raise self._error(line.row, f"the id {line.id!r} is already used by row {rows[line.id]}")
        return Transcripts(self.path, name, lines)

    def _with_bare_ids(self, name: str) -> list[str]:
        """Returns the possible formats if the file may have ids in the format `name`, and otherwise an empty list.

        No delimiter sets these ids apart, so they can be told from words only by how they look.
        """
        ids = self.possible_ids(name)
        words = [
            word for text in self._filled for word in ids and re.sub(_LINE_PATTERNS[name], r"\g<text>", text).split()
        ]
        is_many = len(ids) >= _MANY_LINES
        if not words or len(set(ids)) < len(ids) * (0.9 if is_many else 1):
            return []
        look_like_ids = all(map(_LIKE_AN_ID.search, ids))
        if look_like_ids and sum(map(bool, map(_LIKE_AN_ID.search, words))) < len(words) / 2:
            # A gloss such as HOUSE2 or a year may also start a sentence.
            may_be_words = not is_many and all(x.isupper() or x.isdigit() or x in words for x in ids)
            return [name, "lines"] if may_be_words else [name]
        differ_in_case = "".join(ids).islower() and "".join(words).isupper()
        is_doubtful = look_like_ids or differ_in_case or is_many or name == "trn"
        return [name, "lines"] if is_doubtful and not set(ids) & set(words) else []

    def _with_ids(self, name: str) -> Iterator[Line]:
        for row, text in enumerate(self._texts, start=1):
            if match := _LINE_PATTERNS[name].fullmatch(text):
                identifier = (match["id"] or match["alone"]).strip()
                yield Line(row, (match["text"] or "").strip(), identifier, file=identifier)
            elif text.strip():
                raise self._error(row, f"expected '{_LAYOUTS[name]}'")

    def _table(self) -> Iterator[Line]:
        column = self._column
        required = sorted(("gloss", "text"), key=lambda name: name != column)
        rows, notes = read_table(self.path, self._texts, required, self._data, {"id": "name"})
        for note in notes:
            log.warning(f"{self.path}: {note}")
        for row in rows:
            if row.fault:
                raise self._error(row.number, row.fault)
        if rows and not any(column in row.cells for row in rows):
            other = "Give --metric bleu to score its text." if column == "gloss" else "BLEU is measured on text."
            raise UserError(f"{self.path} has no '{column}' column. {other}")
        for number, cells, _ in rows:
            try:
                identifier = clip_id(cells) or cells.get("file") or None
            except ValueError as error:
                raise self._error(number, str(error)) from error
            file = next(filter(None, (cells.get(name) for name in ("file", "video", "keypoints"))), "")
            split = cells.get("split", "").lower()
            # JSON may spell accents as escapes, so they can be normalised only after it has been parsed.
            text, file = (unicodedata.normalize("NFC", x) for x in (cells.get(column, ""), file))
            identifier = identifier and unicodedata.normalize("NFC", identifier)
            yield Line(number, text, identifier, SPLIT_NAMES.get(split, split), file)

    def _ctm(self) -> Iterator[Line]:
        words: dict[str, list[tuple[float, str]]] = defaultdict(list)
        rows: dict[str, int] = {}
        for row, fields in self._records((2, 3), "id channel start duration WORD"):
            if not _is_timed(fields, "ctm"):
                raise self._error(row, "a CTM line holds one word, and then at most its confidence")
            rows.setdefault(fields[0], row)
            words[fields[0]] += [(float(fields[2]), word) for word in fields[4:5]]
        for identifier, timed in words.items():
            yield Line(rows[identifier], " ".join(word for _, word in sorted(timed, key=lambda x: x[0])), identifier)

    def _stm(self) -> Iterator[Line]:
        for row, fields in self._records((3, 4), "id channel signer start end WORDS"):
            has_label = len(fields) > 5 and fields[5].startswith("<") and fields[5].endswith(">")
            yield Line(row, " ".join(fields[5 + has_label :]), fields[0])

    def _records(self, times: tuple[int, int], layout: str) -> Iterator[tuple[int, list[str]]]:
        for row, text in enumerate(self._texts, start=1):
            fields = text.split()
            if fields and not fields[0].startswith(";;"):
                if len(fields) <= times[1] or not all(_is_number(fields[index]) for index in times):
                    raise self._error(row, f"expected '{layout}'")
                yield row, fields

    def _error(self, row: int, message: str) -> UserError:
        return UserError(f"{self.path}, row {row}: {message}.")


def _is_timed(fields: Sequence[str], name: str) -> bool:
    """Returns whether a line's fields fit the format `name`, which is "ctm" or "stm"."""
    if fields[0].startswith(";;"):
        return True
    times, rest = (fields[2:4], fields[5:]) if name == "ctm" else (fields[3:5], ())
    is_one_word = not rest or (len(rest) <= 3 and (rest[0] == "NA" or _is_number(rest[0])))
    return len(times) == 2 and all(map(_is_number, times)) and is_one_word


def _is_number(text: str) -> bool:
    try:
        return not math.isnan(float(text))
    except ValueError:
        return False
