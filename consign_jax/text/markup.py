"""Makes users' text safe to write in formats that would otherwise read some of it as markup."""

import re

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guarded(cell: str) -> str:
    """Returns the cell, with an apostrophe in front if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def xml_safe(text: str) -> str:
    """Replaces the characters that XML cannot hold even as escapes."""
    return _NOT_IN_XML.sub("\ufffd", text)
