"""Provides the log and the progress bars. Both go to stderr."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from tqdm import tqdm

log = logging.getLogger("consign_jax")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def show_log() -> None:
    """Prints this package's log, unless the caller has given its logger a handler."""
    if not log.handlers:
        log.addHandler(_AboveBars())
        log.setLevel(logging.INFO)
        log.propagate = False


def progress_bar(**options: Any) -> tqdm:
    """Returns a progress bar that stays hidden for quick jobs, and redraws rarely when stderr is not a terminal."""
    interactive = sys.stderr.isatty()
    return tqdm(
        file=sys.stderr,
        disable=log.level > logging.WARNING,
        delay=1,
        mininterval=0.2 if interactive else 15,
        maxinterval=60,
        dynamic_ncols=interactive,
        **options,
    )


@contextmanager
def native_log_hidden() -> Iterator[None]:
    """Discards what C++ libraries print to stderr. What Python prints there still shows."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w", buffering=1) as terminal, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            with redirect_stderr(terminal if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(terminal.fileno(), 2)
