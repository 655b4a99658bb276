"""Defines the errors that users see without a traceback."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

_MOST_LISTED = 50
_MEMORY_ADVICE = (
    "Stop other programs that use it. On a GPU, let JAX take more than its usual three quarters with "
    "XLA_PYTHON_CLIENT_MEM_FRACTION=0.95, or run on the CPU with JAX_PLATFORMS=cpu."
)
# Maps settings of `data` to the names that the running command has for them.
_spellings: dict[str, str] = {}


class UserError(Exception):
    """A mistake in a user's files, settings or command. The message names the cause and the remedy."""


class Interrupted(BaseException):
    """Raised when training has saved its state and stopped because of a signal."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def is_out_of_memory(error: BaseException | None) -> bool:
    """Returns whether an error means that memory ran out.

    JAX reports that as a RuntimeError in a function's first call, and as a ValueError in later calls.
    """
    if isinstance(error, UserError):
        return is_out_of_memory(error.__cause__)
    said = isinstance(error, RuntimeError | ValueError) and re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error))
    return bool(said) or isinstance(error, MemoryError)


@contextmanager
def memory_explained(advice: str | None = None) -> Iterator[None]:
    """Turns an out-of-memory error into a UserError that gives advice. It also works as a decorator.

    When these blocks are nested, an outer block's `advice` replaces the general advice of an inner one.
    """
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error) or (advice is None and isinstance(error, UserError)):
            raise
        raise UserError(f"The device ran out of memory. {advice or _MEMORY_ADVICE}") from error


def option(setting: str) -> str:
    """Returns the name under which the user can give a setting of `data`, for use in an error message's advice."""
    return _spellings.get(setting, f"data.{setting}")


@contextmanager
def options_spelled(spellings: Mapping[str, str]) -> Iterator[None]:
    _spellings.update(spellings)
    try:
        yield
    finally:
        _spellings.clear()


def missing_extra(extra: str, job: str) -> UserError:
    return UserError(f"{job} needs the '{extra}' extra. In the project's folder, run: pip install '.[{extra}]'.")


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def listing(lines: Sequence[str]) -> str:
    """Returns the lines indented for a message. A long list is cut short, so that it does not flood the terminal."""
    shown = [f"  {line}" for line in lines[:_MOST_LISTED]]
    if len(lines) > _MOST_LISTED:
        shown.append(f"  ... and {len(lines) - _MOST_LISTED} more")
    return "\n".join(shown)
