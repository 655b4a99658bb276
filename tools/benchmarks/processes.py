"""Runs a measurement as a process of its own, so that neither side holds the other's memory."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_REPOSITORY = Path(__file__).parents[2]


class Failed(Exception):
    pass


def measure(
    module: str,
    arguments: Sequence[str],
    env: Mapping[str, str],
    paths: Sequence[Path] = (),
    seconds: float | None = None,
) -> dict[str, Any]:
    """Runs a benchmark module, and returns the JSON object that it printed. `paths` are added to its import path."""
    print(module, *arguments[1:], file=sys.stderr, flush=True)
    places = [*paths, _REPOSITORY / "tools", _REPOSITORY / "third_party", os.environ.get("PYTHONPATH")]
    env = {**os.environ, **env, "PYTHONPATH": os.pathsep.join(map(str, filter(None, places)))}
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    try:
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Failed(f"{module} {' '.join(arguments[1:])} ran out of time") from None
    if done.returncode:
        raise Failed(f"{module} {' '.join(arguments[1:])} ended with status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])
