"""Reads RGB frames and their times from a camera on this machine."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np

from consign_jax.errors import UserError

# Up to this many frames wait while the model reads a window. If it falls further behind, the oldest are dropped.
_WAITING_FRAMES = 120


def camera_frames(number: int) -> Iterator[tuple[float, np.ndarray]]:
    capture, stop = cv2.VideoCapture(number), threading.Event()
    if not capture.isOpened():
        raise UserError(f"Camera {number} cannot be opened. Is it connected, and free? Others are --camera 1, 2, ...")
    waiting: queue.Queue[tuple[float, np.ndarray] | None] = queue.Queue()

    def read() -> None:
        started = time.perf_counter()
        while not stop.is_set() and (grabbed := capture.read())[0]:
            if waiting.qsize() >= _WAITING_FRAMES:
                with suppress(queue.Empty):
                    waiting.get_nowait()
            waiting.put((time.perf_counter() - started, grabbed[1][..., ::-1]))
        capture.release()
        waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    try:
        while (item := waiting.get()) is not None:
            yield item
    finally:
        stop.set()
