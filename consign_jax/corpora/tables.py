"""Reads a manifest's rows as text from CSV, TSV or JSON Lines, allowing for the many ways people save these."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from consign_jax.config import DataConfig, as_mapping
from consign_jax.corpora.columns import COLUMNS, choose_columns, is_known
from consign_jax.corpora.gloss_cells import gloss_splitter
from consign_jax.errors import UserError, option
from consign_jax.text.markup import unguarded

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50


class Row(NamedTuple):
    number: int
    cells: dict[str, str]  # The keys are the columns' names, in lower case.
    fault: str = ""


class Table(NamedTuple):
    rows: list[Row]  # The cells have our column names, with spaces between glosses and times in seconds.
    notes: list[str]


def read_table(
    path: Path, lines: list[str], required: Sequence[str], data: DataConfig, defaults: Mapping[str, str] | None = None
) -> Table:
    """Parses the lines of a table, which must have at least one of the `required` columns.

    `defaults` maps our name for a column to another name. That column is read if the table has it and lacks ours.
    """
    given = {ours.lower(): _column(theirs) for ours, theirs in as_mapping(data.columns).items()}
    named = set(filter(None, given.values()))
    if is_json_lines(lines):
        rows = list(_json_rows(lines))
        names = list(dict.fromkeys(name for row in rows for name in row.cells))
    else:
        names, rows = _delimited_rows(path, [f"{line}\n" for line in lines], lambda x: x in named or is_known(x))
    given = {ours: x for ours, x in (defaults or {}).items() if x in names and ours not in names} | given
    try:
        columns = choose_columns(names, lambda name: {row.cells.get(name, "") for row in rows} - {""}, given)
        if (names or not rows) and not columns.theirs.keys() & set(required):
            raise UserError(
                f"there is no header with a {' or a '.join(map(repr, required))} column, such as: video,gloss,split. "
                f"If it has another name, give {option('columns')} {required[0]}=NAME"
            )
        _check_unique([name for name in names if name in columns.theirs.values()])
        cells = [{ours: row.cells[x] for ours, x in columns.theirs.items() if x in row.cells} for row in rows]
        split, notes = gloss_splitter([row.get("gloss", "") for row in cells], data.gloss_separator)
        changes: dict[str, Callable[[str], str]] = {"gloss": lambda cell: " ".join(split(cell))}
        changes |= {name: _as_seconds for name in ("start", "end") if columns.in_milliseconds(name)}
        for row in cells:
            row.update({name: change(row[name]) for name, change in changes.items() if name in row})
    except (UserError, ValueError) as error:
        raise UserError(f"{path}: {error}") from error
    return Table([row._replace(cells=own) for row, own in zip(rows, cells, strict=True)], columns.notes + notes)


def _as_seconds(milliseconds: str) -> str:
    return f"{milliseconds}e-3" if milliseconds.replace(".", "").isdigit() else milliseconds


def is_json_lines(lines: list[str], *, strictly: bool = False) -> bool:
    first = next(filter(None, map(str.strip, lines)), "")
    return first.startswith('{"' if strictly else "{")


def has_header(lines: list[str]) -> bool:
    """Returns whether the first line looks like a table's header, for files whose names do not show their format."""
    return any(sum(map(is_known, set(header))) > 1 for *_, header in _possible_headers(lines[:1]))


def _json_rows(lines: list[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            # Numbers stay as they were written: an id of 1.10 is not 1.1.
            pairs = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=tuple)
            if not isinstance(pairs, tuple):
                raise ValueError("it is not an object")
            _check_unique([_column(key) for key, _ in pairs if _column(key) in COLUMNS])
            cells = {_column(key): value for key, value in pairs if value is not None}
            if "gloss" not in cells and "glosses" in cells:
                cells["gloss"] = _untimed(cells.pop("glosses"))
            plain = [key for key, value in cells.items() if key in COLUMNS or isinstance(value, str)]
            yield Row(number, {key: _json_text(key, cells[key]) for key in plain})
        except (ValueError, RecursionError) as error:
            yield Row(number, {}, f"cannot be read as JSON: {error}")


def _untimed(glosses: Any) -> Any:
    """Returns the glosses without their times, for a line that `transcribe` wrote."""
    if not isinstance(glosses, list):
        return glosses
    return [dict(item).get("gloss") if isinstance(item, tuple) else item for item in glosses]


def _json_text(key: str, value: Any) -> str:
    if key == "gloss" and isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    if not isinstance(value, str):
        raise ValueError(f"'{key}' must be a string or a number")
    return value.encode().decode().strip()  # encode() refuses lone surrogates


def _delimited_rows(path: Path, lines: list[str], is_ours: Callable[[str], bool]) -> tuple[list[str], list[Row]]:
    """Returns the header and the rows of a table whose cells are separated by a delimiter.

    The header is the line that names the most of our columns, or the first such line in a tie. Titles above it are
    skipped.
    """
    skipped, delimiter, header = max(
        _possible_headers(lines[:_HEADER_WITHIN_LINES] or [""]),
        key=lambda found: (sum(map(is_ours, set(found[2]))), any(name in COLUMNS for name in found[2])),
    )
    if not any(map(is_ours, header)):
        return [], []
    try:
        _check_unique([name for name in header if name in COLUMNS])
    except ValueError as error:
        raise UserError(f"{path}, row {skipped}: {error}. Remove or rename one.") from error
    body = lines[skipped:]
    try:
        records = _parse_quoted(body, delimiter, len(header))
    except _BadQuotes as error:
        # Files separated by tabs or bars often use no quoting at all, and then a quote is just a character.
        if delimiter in ",;":
            raise UserError(f"{path}, row {skipped + error.args[0]}: a quotation mark {error.args[1]}.") from error
        records = [line.split(delimiter) for line in body]
    rows = []
    for number, record in enumerate(records, start=skipped + 1):
        cells = [unguarded(cell.strip()) for cell in record]
        if any(cells[len(header) :]):
            fault = f"has {len(cells)} cells, the header {len(header)}; quote cells that hold {delimiter!r}"
            rows.append(Row(number, {}, fault))
        elif any(cells) and [_column(cell) for cell in cells] != header:
            rows.append(Row(number, dict(zip(header, cells, strict=False))))
    return header, rows


class _BadQuotes(Exception):
    """Signals a misplaced quotation mark. Its arguments are the record's number and a description of the fault."""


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


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            yield number, delimiter, [_column(cell) for cell in cells]


def _column(name: str) -> str:
    """Returns a column's name in lower case. Its words stay apart, so `StartTime` becomes `start_time`."""
    plain = name.strip().lower()
    return plain if plain in COLUMNS else re.sub("(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()


def _check_unique(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"there are {count} '{name}' columns")
