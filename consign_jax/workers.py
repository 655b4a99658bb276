"""Runs work on many clips at once. Threads suffice, because OpenCV, MediaPipe and file reads release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from consign_jax.errors import UserError
from consign_jax.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


def worker_count(configured: int | None) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return configured or min(32, cores or 1)


@contextmanager
def thread_pool(workers: int | None) -> Iterator[tuple[ThreadPoolExecutor, threading.Event]]:
    """Yields a pool and an event. The event tells running tasks that the caller has left, as on Ctrl-C."""
    pool, stop = ThreadPoolExecutor(worker_count(workers)), threading.Event()
    try:
        yield pool, stop
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def attempt_each(
    task: Callable[[Item], Result], items: Sequence[Item], title: str, workers: int | None = None
) -> tuple[dict[Item, Result], dict[Item, UserError]]:
    """Runs `task` on all items in parallel. Returns the results of those that succeed, and the others' errors.

    Only a `UserError` or an `OSError` is collected. Any other exception is raised.
    """

    def attempt(item: Item) -> Result | UserError:
        try:
            return task(item)
        except (UserError, OSError) as error:
            return UserError(str(error))

    with thread_pool(workers) as (pool, _):
        finished = progress_bar(iterable=pool.map(attempt, items), total=len(items), desc=title, unit="clip")
        outcomes = list(zip(items, finished, strict=True))
    results = {item: outcome for item, outcome in outcomes if not isinstance(outcome, UserError)}
    return results, {item: outcome for item, outcome in outcomes if isinstance(outcome, UserError)}
