"""Reads the text files that users give, within limits on their size."""

from pathlib import Path

from consign_jax.errors import UserError

MAX_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000


def check_size(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is too large: the limit for a text file is {MAX_BYTES >> 20} MiB.")


def read_lines(path: Path) -> list[str]:
    """Returns the lines of a UTF-8 file, without their line endings."""
    check_size(path)
    remedy = "Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8')."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}, row {line}: this is not UTF-8 text. {remedy}") from error
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text: it may be UTF-16 or a workbook. {remedy}")
    if text.count("\n") > MAX_ROWS:
        raise UserError(f"{path} is too long: the limit for a text file is {MAX_ROWS:,} rows.")
    return text.removesuffix("\n").split("\n") if text else []
