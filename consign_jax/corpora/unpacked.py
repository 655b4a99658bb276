"""Inputs that come as one big file are unpacked into the cache once, to a small file per clip."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from consign_jax.files.atomic import atomic_path, write_json
from consign_jax.files.locations import cache_folder, cache_key, file_state
from consign_jax.progress import log

# Raise this when an unpacker writes something else for the same input.
_VERSION = 1


def unpacked(sources: Sequence[Path], unpack: Callable[[Path], Any], cache: str | None) -> tuple[Path, Any]:
    """The folder that `unpack` filled, and the index that it returned."""
    folder = cache_folder(cache) / "unpacked" / cache_key([_VERSION, *map(file_state, sources)])
    folder.parent.mkdir(exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info(f"unpacking {sources[0]} into the cache")
            with atomic_path(folder) as partial:
                partial.mkdir()
                write_json(partial / "index.json", unpack(partial))
    return folder, json.loads((folder / "index.json").read_bytes())
