"""Measures the rows of `bench.py` on whatever device JAX finds."""

import json
import time
from typing import Any

from benchmarks.processes import Failed, measure

STEPS = ("train_rgb", "train_heatmap", "train_joint", "train_translation")
ROWS = (*STEPS, "inference", "loader", "epoch", "beam_search", "ctc_loss", "first_step", "memory")


class Timings:
    def __init__(self, quick: bool, cache: str, minutes: float | None) -> None:
        self.device = ""
        self._quick, self._cache, self._minutes = quick, cache, minutes
        self._deadline: float | None = None

    def row(self, name: str) -> dict[str, Any]:
        """Measures one row. It needs no other row, but reuses the compiled programs that earlier rows cached."""
        self._deadline = self._minutes and time.monotonic() + 60 * self._minutes
        if name in (*STEPS, "inference"):
            return self._against_pytorch(name)
        return {"baseline": None, "speedup": None, **getattr(self, f"_{name}")()}

    def _against_pytorch(self, name: str) -> dict[str, Any]:
        ours, theirs, left_out = self._measure("ours", name), {}, {}
        # Time may run out, so "eager" goes first: it is quick and reliable. "field", the form that researchers
        # usually run, goes last because it is never the fastest.
        for form in ["eager"] if self._quick else ["eager", "best", "field"]:
            try:
                theirs[form] = self._measure("pytorch", name, form)
            except Failed as error:
                left_out[form] = str(error)
        row = {"ours": ours["frames_per_second"], "unit": "frames/s", "baseline": None, "speedup": None}
        row |= {"peak_gib": {"ours": ours["peak_gib"]}, "pytorch": theirs}
        if theirs:
            best = max(theirs.values(), key=lambda result: result["frames_per_second"])
            row |= _compared(ours["frames_per_second"], best["frames_per_second"], "frames/s")
            row["peak_gib"]["baseline"] = best["peak_gib"]
        return row | ({"left_out": left_out} if left_out else {}) | ({"remat": True} if ours.get("remat") else {})

    def _loader(self) -> dict[str, Any]:
        result = self._measure("ours", "loader")
        return {"ours": result["frames_per_second"], "unit": "frames/s on one core", "batch_mb": result["batch_mb"]}

    def _epoch(self) -> dict[str, Any]:
        joint = self._measure("ours", "train_joint", "epoch")
        share = 100 * joint["bare_seconds"] / joint["epoch_seconds"]
        return {
            "ours": share,
            "unit": "% of the bare step's speed",
            "real_frames_percent": joint["real_frames_percent"],
        }

    def _beam_search(self) -> dict[str, Any]:
        ours, theirs = self._measure("ours", "beam_search"), self._measure("searches")
        best = max(result["clips_per_second"] for result in theirs.values())
        return {**_compared(ours["clips_per_second"], best, "clips/s"), "wer": ours["wer"], "others": theirs}

    def _ctc_loss(self) -> dict[str, Any]:
        share = 100 * self._measure("ours", "ctc_loss")["seconds"] / self._measure("ours", "train_joint")["seconds"]
        return {"ours": share, "unit": "% of the joint step"}

    def _first_step(self) -> dict[str, Any]:
        cold, cached = (
            self._measure("ours", "first_step", cache=f"{self._cache}/first_step")["seconds"] for _ in range(2)
        )
        return {"ours": cold, "unit": "s cold", "cached_seconds": cached}

    def _memory(self) -> dict[str, Any]:
        return {"ours": self._measure("ours", "memory")["gib"], "unit": "GiB at the peak, recomputing activations"}

    def _measure(self, module: str, *arguments: str, cache: str | None = None) -> dict[str, Any]:
        left = self._deadline and max(0.0, self._deadline - time.monotonic())
        size = "quick" if self._quick else "full"
        result = measure(module, [size, *arguments], {"CONSIGN_CACHE": cache or self._cache}, seconds=left)
        self.device = result.pop("device", self.device)
        return result


def _compared(ours: float, baseline: float, unit: str) -> dict[str, Any]:
    return {"ours": ours, "baseline": baseline, "unit": unit, "speedup": ours / baseline}


def timing_line(row: dict[str, Any]) -> str:
    against = "" if row["baseline"] is None else f" against {row['baseline']:.4g}: {row['speedup']:.2f}x"
    more = {key: x for key, x in row.items() if key not in ("name", "ours", "baseline", "unit", "speedup", "pytorch")}
    details = json.dumps(json.loads(json.dumps(more), parse_float=lambda x: float(f"{float(x):.4g}"))) if more else ""
    return f"{row['ours']:.4g} {row['unit']}{against}  {details}"
