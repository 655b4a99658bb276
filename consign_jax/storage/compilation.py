"""Sets up JAX's persistent cache of compiled programs."""

from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def keep_compiled_programs(cache: Path) -> None:
    """Makes JAX keep its compiled programs under `cache`, unless the user has already given JAX a cache folder."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache / "compiled"
        # Its files are machine code, so nobody else may write there.
        folder.mkdir(mode=0o700, exist_ok=True)
        compilation_cache.set_cache_dir(str(folder))
        compilation_cache.reset_cache()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
