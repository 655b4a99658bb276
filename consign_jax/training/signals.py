"""Lets training finish its step and save before it obeys SIGTERM or Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from consign_jax.errors import Interrupted


class StopRequest:
    signal_number: int | None = None


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Defers SIGINT and SIGTERM until the block ends, and then raises Interrupted.

    A signal is recorded in the StopRequest that this yields, so that the block can stop early. A repeated signal
    changes nothing, because `timeout` and batch schedulers send each signal more than once.
    """
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        request.signal_number = number

    # Only the main thread may set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if request.signal_number is not None:
        raise Interrupted(request.signal_number)
