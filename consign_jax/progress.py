"""The log and the progress bars. Both go to stderr."""

import logging
import sys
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
    """A bar that stays hidden for quick jobs, and redraws rarely when stderr is a file."""
    interactive = sys.stderr.isatty()
    return tqdm(
        file=sys.stderr,
        delay=1,
        mininterval=0.2 if interactive else 15,
        maxinterval=60,
        dynamic_ncols=interactive,
        **options,
    )
