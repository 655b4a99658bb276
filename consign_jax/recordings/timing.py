"""Chooses which of a recording's frames are kept at a given frame rate."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from consign_jax.errors import UserError
from consign_jax.files.video import Span

MAX_CLIP_FRAMES = 10_000

Item = TypeVar("Item")


def resample(timed: Iterable[tuple[float, Item]], fps: float) -> Iterator[Item]:
    """Yields the item that is nearest to each tick of a clock, which starts at the first item and runs at `fps`."""
    tick, first, previous, interval = 0, 0.0, None, 1 / fps
    for time, item in timed:
        if previous is None:
            first = time
        else:
            interval = time - previous[0]
            while first + tick / fps < time - interval / 2:
                yield previous[1]
                tick += 1
        previous = (time, item)
    while previous is not None and (tick == 0 or first + (tick + 0.5) / fps < previous[0] + interval):
        yield previous[1]
        tick += 1


def within_limit(frames: Iterable[Item]) -> Iterator[Item]:
    for count, frame in enumerate(frames):
        if count == MAX_CLIP_FRAMES:
            raise UserError(f"the clip is longer than {MAX_CLIP_FRAMES:,} frames; cut it into shorter ones")
        yield frame


def check_has_frames(file: Path | str, span: Span, count: int) -> None:
    if not count:
        raise UserError(f"{file} has no frames from {span.start:g} s to {span.end:g} s")
