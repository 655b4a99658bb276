"""The errors that users see without a traceback."""

from collections.abc import Sequence

_MOST_LISTED = 50


class UserError(Exception):
    """A mistake in a user's files, settings or command. The message names the cause and the remedy."""


class Interrupted(BaseException):
    """Training saved its state and stopped on a signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def missing_extra(extra: str, job: str) -> UserError:
    return UserError(f"{job} needs the '{extra}' extra. In the project's folder, run: pip install '.[{extra}]'.")


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def listing(lines: Sequence[str]) -> str:
    """Indented lines for a message, cut where they would flood the terminal."""
    shown = [f"  {line}" for line in lines[:_MOST_LISTED]]
    if len(lines) > _MOST_LISTED:
        shown.append(f"  ... and {len(lines) - _MOST_LISTED} more")
    return "\n".join(shown)
