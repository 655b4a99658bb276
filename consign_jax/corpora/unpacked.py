"""Unpacks an input that comes as one big file into the cache, once, so that each clip has a small file of its own."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from consign_jax.files.atomic import atomic_path, write_json
from consign_jax.files.locations import cache_folder, cache_key, file_state
from consign_jax.progress import log

# Increase this when an unpacker changes what it writes for the same input.
_VERSION = 1


def unpacked(sources: Sequence[Path], unpack: Callable[[Path], Any], cache: str | None) -> tuple[Path, Any]:
    """Returns the folder that `unpack` filled and the index that it returned. It runs only if they are not cached."""
    folder = cache_folder(cache) / "unpacked" / cache_key([_VERSION, *map(file_state, sources)])
    folder.parent.mkdir(exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info(f"unpacking {sources[0]} into the cache")
            with atomic_path(folder) as partial:
                partial.mkdir()
                write_json(partial / "index.json", unpack(partial))
    return folder, json.loads((folder / "index.json").read_bytes())
