"""Shows a stage's progress bar, and writes its TensorBoard curves."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array
from tensorboardX import SummaryWriter

from consign_jax.config_file import flatten
from consign_jax.progress import log, progress_bar
from consign_jax.training.state import LOSS_SCALE

Item = TypeVar("Item")
# A callback gets the name of the stage, the step, and a dict from the names of metrics to their values.
Callback = Callable[[str, int, dict[str, float]], object]
_CURVES = ("wer", "mse", "bleu4", "chrf")


class Monitor:
    """Collects each step's metrics on the device, and reads them only when it reports."""

    def __init__(
        self, name: str, folder: Path | None, first_step: int, steps: int, callback: Callback | None = None
    ) -> None:
        """On every host but the lead, `folder` is None. Then no curves are written, and `callback` is not called."""
        self._name, self._callback = name, callback if folder else None
        # `purge_step` makes TensorBoard hide what a killed run logged after its last checkpoint.
        self._writer = folder and SummaryWriter(str(folder.absolute()), purge_step=first_step + 1, flush_secs=10)
        layout = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]"
        self._bar = progress_bar(desc=name, total=steps, initial=first_step, bar_format=layout, smoothing=0.1)
        self._metrics: list[Mapping[str, Array]] = []
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self._frames, self._waited = time.perf_counter(), 0, 0.0

    def timed(self, batches: Iterable[Item]) -> Iterator[Item]:
        """Yields the batches, and adds up the time that is spent waiting for them."""
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def record(self, metrics: Mapping[str, Array], frames: int) -> None:
        self._metrics.append(metrics)
        self._frames += frames
        self._bar.update()

    def report(self, step: int, learning_rate: float) -> None:
        history = jax.device_get(self._metrics)
        elapsed = time.perf_counter() - self._since
        finite = [metrics for metrics in history if np.isfinite(list(metrics.values())).all()]
        # A loss scale rises until a gradient overflows, so those steps are no cause for alarm.
        overflowed = sum(
            LOSS_SCALE in m and np.isfinite(m["loss"]) and not np.isfinite(m["gradient_norm"]) for m in history
        )
        if dropped := len(history) - len(finite) - overflowed:
            log.warning(f"{self._name}: dropped {dropped} steps up to step {step}: not finite")
        values = {name: np.mean([metrics[name] for metrics in finite or history]) for name in history[0]}
        speed, waiting = self._frames / elapsed, self._waited / elapsed
        self._write(
            "train", step, {**values, "learning_rate": learning_rate, "frames_per_second": speed, "input_wait": waiting}
        )
        self._bar.set_postfix_str(f"loss {values['loss']:.3g}, {speed:,.0f} frames/s, input wait {waiting:.0%}", False)
        self._metrics.clear()
        self.restart_clock()

    def validated(self, step: int, scores: Mapping[str, Any]) -> None:
        self._write("dev", step, {key: value for key, value in flatten(scores) if key.endswith(_CURVES)})
        self.restart_clock()

    def close(self) -> None:
        self._bar.close()
        if self._writer:
            self._writer.close()

    def _write(self, group: str, step: int, values: Mapping[str, Any]) -> None:
        named = {f"{group}/{name}": float(value) for name, value in values.items()}
        for name, value in named.items():
            if self._writer and np.isfinite(value):
                self._writer.add_scalar(name, value, step)
        if self._callback:
            self._callback(self._name, step, named)
