"""Reads a video file as a player shows it: upright, with square pixels, and with the times on the player's clock."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from consign_jax.errors import UserError
from consign_jax.files.containers import missing_bytes
from consign_jax.progress import log
from consign_jax.types import DEFAULT_FPS

# A picture is a function that makes a frame's BGR image on demand. Making it costs more than decoding does, and many
# frames are never looked at.
Picture = Callable[[], np.ndarray]

MAX_FRAME_SIDE = 8192
# A stated frame rate this high is really the resolution of the file's clock.
_FASTEST = 500
_MEASURED_FRAMES = 300
# Scalers leave pixels slightly oblong, so pixels this close to square are treated as square.
_SQUARE_ENOUGH = 0.02
# Each attempt to seek aims one of `_SEEK_MARGINS` seconds before its target. At most `_MOST_LOST` seconds of picture
# may be lost in one place.
_SEEK_MARGINS, _MOST_LOST = (0, 2, 20), 0.5
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


def check_frame_size(path: Path, width: int, height: int) -> None:
    if max(width, height) > MAX_FRAME_SIDE:
        raise UserError(f"{path} has frames of {width}x{height}; the limit is {MAX_FRAME_SIDE} pixels a side")


def describe(path: Path) -> tuple[tuple[int, int], tuple[int, int], float | None, float | None]:
    """Returns the size that the video is shown at, its stored size, its frame rate, and its approximate seconds."""
    with _opened(path, threads=False) as video:
        _, frame = next(video.frames(0))
        stored, shown = (frame.width, frame.height), (video.shown_width(frame), frame.height)
        order = -1 if _turns(frame) % 2 else 1
        seconds = video.container.duration and video.container.duration / av.time_base
        return shown[::order], stored[::order], video.stated_rate or _measured_rate(path), seconds  # type: ignore[return-value]


def timed_pictures(path: Path, start: float, square: bool) -> Generator[tuple[float, Picture], None, None]:
    """Yields the time and picture of each frame, from no later than `start` to the end of the video.

    If `square` is false, the pixels stay as they are stored, and are not stretched to be square.
    """
    for margin in (*(margin for margin in _SEEK_MARGINS if margin < start), start):
        with _opened(path) as video:
            frames = video.frames(start - margin)
            first = next(frames, None)
            # Some kinds of file seek only roughly.
            if first and (first[0] <= start or margin == start):
                for time, frame in itertools.chain([first], frames):
                    yield time, functools.partial(video.image, frame, square)
                return


class _Video:
    def __init__(self, path: Path, container: Any) -> None:
        self.path, self.container, self.stream = path, container, container.streams.best("video")
        if self.stream is None or self.stream.codec_context is None:
            raise UserError(f"{path} cannot be read as a video: it has no picture that can be decoded")
        check_frame_size(path, self.stream.codec_context.width, self.stream.codec_context.height)
        rates = (float(rate) for rate in (self.stream.average_rate, self.stream.guessed_rate) if rate)
        self.stated_rate = next((rate for rate in rates if 0 < rate < _FASTEST), None)
        self._interval = 1 / (self.stated_rate or DEFAULT_FPS)
        self._origin = (container.start_time or 0) / av.time_base
        pixel = float(self.stream.sample_aspect_ratio or 1)
        self._pixel_width = pixel if abs(pixel - 1) > _SQUARE_ENOUGH else 1
        self._reformatter = VideoReformatter()

    def shown_width(self, frame: Any) -> int:
        return max(1, round(frame.width * self._pixel_width))

    def image(self, frame: Any, square: bool) -> np.ndarray:
        width = self.shown_width(frame) if square else frame.width
        check_frame_size(self.path, width, frame.height)
        bgr = self._reformatter.reformat(frame, width, format="bgr24", interpolation="BICUBIC", threads=1).to_ndarray()
        return cv2.rotate(bgr, _TURNS[_turns(frame)]) if _turns(frame) else bgr

    def frames(self, start: float) -> Iterator[tuple[float, Any]]:
        """Yields the decoded frames with their times, which always rise. A failed seek to `start` yields nothing."""
        if start:
            try:
                self.container.seek(int((start + self._origin) / self.stream.time_base), stream=self.stream)
            except (av.FFmpegError, OverflowError):
                return
        time, shift = None, -self._origin
        for frame in self._decoded(sought=bool(start)):
            if frame.time is None and start and time is None:
                return
            following = 0.0 if time is None else time + self._interval
            stamp = following if frame.time is None else frame.time + shift
            if time is not None and stamp < time - _MOST_LOST:
                # Recordings were joined, and the clock started again.
                shift, stamp = shift + following - stamp, following
            time = stamp if time is None or stamp > time else time + 1e-4
            yield time, frame
        if time is None and not start:
            raise UserError(f"{self.path} has no frames that can be decoded")
        if time is not None:
            self._check_end(time + self._origin + max(self._interval, float((frame.duration or 0) * frame.time_base)))

    def _decoded(self, sought: bool) -> Iterator[Any]:
        """Yields the decoded frames, and reports damage among them.

        A file may begin with frames that depend on missing earlier ones, so faults count only after the first good
        frame.
        """
        packets = self.container.demux(self.stream)
        if sought:
            packets = itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)
        seconds, lost, is_known = None, 0, False
        for packet in packets:
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                frames, lost = [], lost + (seconds is not None)
            if lost * self._interval > _MOST_LOST:
                raise UserError(f"{self.path} is damaged: its picture cannot be decoded after {seconds:.1f} s")
            if seconds is not None and not is_known and (lost or any(frame.is_corrupt for frame in frames)):
                is_known = True
                log.warning(f"{self.path} has damaged frames after {seconds:.1f} s, which are read as a player would")
            for frame in frames:
                seconds, lost = max(0, (frame.time or 0) - self._origin), 0
                yield frame

    def _check_end(self, end: float) -> None:
        """Raises UserError if the picture ends well before the duration that the file states.

        Matroska's reader silently skips what it cannot parse, such as the zeros that a broken download leaves.
        """
        with suppress(ValueError):
            hours, minutes, seconds = map(float, self.stream.metadata.get("DURATION", "").split(":"))
            stated = min(3600 * hours + 60 * minutes + seconds, (self.container.duration or 0) / av.time_base)
            if end < stated - _MOST_LOST:
                raise UserError(f"{self.path} is cut short: its picture stops at {end:.1f} s of {stated:.1f} s")


@contextmanager
def _opened(path: Path, threads: bool = True) -> Iterator[_Video]:
    if not path.is_file():
        raise UserError(f"{path} does not exist")
    if missing := missing_bytes(path):
        share = missing / (missing + path.stat().st_size)
        raise UserError(f"{path} is cut short: it lacks its last {missing:,} bytes ({share:.0%}). Copy it again")
    try:
        # FFmpeg cannot mistake an absolute path for a URL.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}) as container:
            video = _Video(path, container)
            video.stream.codec_context.thread_type = "AUTO" if threads else "NONE"
            yield video
    except av.FFmpegError as error:
        raise UserError(f"{path} cannot be read as a video ({error.strerror})") from error


def _measured_rate(path: Path) -> float | None:
    """Measures the frame rate to the nearest whole number, so that uneven recordings from one camera agree."""
    with _opened(path) as video:
        times = [time for time, _ in itertools.islice(video.frames(0), _MEASURED_FRAMES)]
    return min(_FASTEST, max(1, round((len(times) - 1) / (times[-1] - times[0])))) if times[1:] else None


def _turns(frame: Any) -> int:
    return round(frame.rotation / 90) % 4
