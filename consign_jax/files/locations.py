"""Decides where derived files are kept, and what they are named."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from consign_jax.errors import UserError


def local_path(path: str | Path) -> Path:
    """Returns the path with `~` expanded. It refuses a URL, which would become a local folder named like `gs:`."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)):
        raise UserError(
            f"{path} is a URL, and only paths on a file system can be used. Mount a bucket, or copy to it afterwards."
        )
    return Path(path).expanduser()


def cache_folder(configured: str | None = None) -> Path:
    """Returns the cache's folder. It is created for its owner alone, because it holds frames of users' video."""
    chosen = configured or os.environ.get("CONSIGN_CACHE") or platformdirs.user_cache_dir("consign_jax")
    folder = local_path(chosen).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def file_state(path: Path | None) -> Any:
    """Returns a description of a file or folder that differs after any write to it.

    It includes the change time, because tools can restore a file's modification time but not its change time.
    """
    if path is None:
        return None
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        states = [(file.name, file.stat()) for file in files]
        return str(path.resolve()), [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states]
    except (OSError, ValueError):
        return str(path)


def remembered_states() -> Callable[[Path | None], str]:
    """Returns a function that gives a short digest of `file_state`, and computes it only once for each path.

    Use it for one pass over a corpus, in which many clips may share a folder of many frames.
    """
    return functools.cache(lambda path: cache_key(file_state(path)))


def cache_key(value: Any) -> str:
    """Returns a short name for any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
