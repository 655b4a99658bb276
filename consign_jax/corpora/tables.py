"""A manifest's rows as text, from CSV, TSV or JSON Lines as people save them."""

import csv
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from consign_jax.errors import UserError

COLUMNS = (
    *("id", "video", "keypoints", "gloss", "text", "signer", "split", "start", "end"),
    *("features", "feature_stride", "file"),
)
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50


class Row(NamedTuple):
    number: int
    cells: dict[str, str]  # by lower-case column name
    fault: str = ""


def parse_rows(path: Path, lines: list[str], required: Sequence[str]) -> Iterator[Row]:
    """The header is the first of the lines that name one of the `required` columns and the most known ones."""
    if is_json_lines(lines):
        return _json_rows(lines)
    return _delimited_rows(path, [f"{line}\n" for line in lines], required)


def is_json_lines(lines: list[str], *, strictly: bool = False) -> bool:
    first = next(filter(None, map(str.strip, lines)), "")
    return first.startswith('{"' if strictly else "{")


def has_header(lines: list[str]) -> bool:
    """Whether a file whose name does not tell is a table, rather than sentences."""
    return any(len(set(header) & set(COLUMNS)) > 1 for *_, header in _possible_headers(lines[:1]))


def _json_rows(lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            # Numbers stay as they were written: an id of 1.10 is not 1.1.
            pairs = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=tuple)
            if not isinstance(pairs, tuple):
                raise ValueError("it is not an object")
            known = [(_column(key), value) for key, value in pairs if _column(key) in COLUMNS]
            if not any(key == "gloss" for key, _ in known):
                known += [("gloss", _untimed(value)) for key, value in pairs if key == "glosses"]
            _check_unique([key for key, _ in known])
            yield Row(number, {key: _json_text(key, value) for key, value in known if value is not None})
        except (ValueError, RecursionError) as error:
            yield Row(number, {}, f"cannot be read as JSON: {error}")


def _untimed(glosses: Any) -> Any:
    """The glosses in a line that `transcribe` wrote."""
    if not isinstance(glosses, list):
        return glosses
    return [dict(item).get("gloss") if isinstance(item, tuple) else item for item in glosses]


def _json_text(key: str, value: Any) -> str:
    if key == "gloss" and isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    if not isinstance(value, str):
        raise ValueError(f"'{key}' must be a string or a number")
    return value.encode().decode().strip()  # encode() refuses lone surrogates


def _delimited_rows(path: Path, lines: list[str], required: Sequence[str]) -> Iterator[Row]:
    skipped, delimiter, header = _find_header(path, lines, required)
    try:
        _check_unique([name for name in header if name in COLUMNS])
    except ValueError as error:
        raise UserError(f"{path}, row {skipped}: {error}. Remove or rename one.") from error
    body = lines[skipped:]
    try:
        records = _parse_quoted(body, delimiter, len(header))
    except _BadQuotes as error:
        # Tab and bar files are often written with no quoting at all, and then a quote is just a character.
        if delimiter in ",;":
            raise UserError(f"{path}, row {skipped + error.args[0]}: a quotation mark {error.args[1]}.") from error
        records = [line.split(delimiter) for line in body]
    for number, record in enumerate(records, start=skipped + 1):
        cells = [cell.strip() for cell in record]
        if any(cells[len(header) :]):
            fault = f"has {len(cells)} cells, the header {len(header)}; quote cells that hold {delimiter!r}"
            yield Row(number, {}, fault)
        elif any(cells) and [_column(cell) for cell in cells] != header:
            yield Row(number, {name: cell for name, cell in zip(header, cells, strict=False) if name in COLUMNS})


class _BadQuotes(Exception):
    """Its arguments are the record's number and what is wrong."""


def _parse_quoted(lines: list[str], delimiter: str, columns: int) -> list[list[str]]:
    records: list[list[str]] = []
    try:
        for record in csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True):
            if any("\n" in cell and cell.count(delimiter) >= max(1, columns - 1) for cell in record):
                raise _BadQuotes(len(records) + 1, "runs on into the following rows")
            records.append(record)
    except csv.Error as error:
        raise _BadQuotes(len(records) + 1, "is not closed, or is followed by more text") from error
    return records


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the column names. Titles above the header are passed over."""
    candidates = [found for found in _possible_headers(lines[:_HEADER_WITHIN_LINES]) if set(found[2]) & set(required)]
    if not candidates:
        raise UserError(
            f"{path} has no header with a {' or a '.join(map(repr, required))} column. "
            "A manifest starts with a line such as: video,gloss,signer,split"
        )
    return max(candidates, key=lambda candidate: len(set(candidate[2]) & set(COLUMNS)))


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            yield number, delimiter, [_column(cell) for cell in cells]


def _column(name: str) -> str:
    return name.strip().lower()


def _check_unique(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"there are {count} '{name}' columns")
