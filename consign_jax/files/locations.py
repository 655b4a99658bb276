"""Where derived files are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder(configured: str | None = None) -> Path:
    """The cache, created for its owner alone: it holds frames of users' video."""
    chosen = configured or os.environ.get("CONSIGN_CACHE") or platformdirs.user_cache_dir("consign_jax")
    folder = Path(chosen).expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
