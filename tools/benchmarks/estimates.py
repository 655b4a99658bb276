"""Estimates the rows of `bench.py --compile-for` from the compilers' plans, with no card. Nothing is measured."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.processes import Failed, measure

# `make gpu-compiler` puts JAX's CUDA plugin here. If it were installed with the other packages, it would look for a
# card at every start.
_COMPILER = Path(sys.prefix, "gpu-compiler")


def has_compiler() -> bool:
    return _COMPILER.is_dir() or any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


def our_estimate(card: str, name: str, cache: str, cards: int = 1, hlo: str | None = None) -> dict[str, Any]:
    if not has_compiler():
        raise Failed("compiling for a card needs JAX's CUDA plugin and ptxas: run `make gpu-compiler`")
    if hlo:
        Path(hlo).mkdir(parents=True, exist_ok=True)
    programs = [*map(str, _COMPILER.glob("nvidia/*/bin")), os.environ["PATH"]]
    # A user's or a test's settings for XLA would change the program.
    env = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "CONSIGN_CACHE": cache}
    env |= {"JAX_ENABLE_COMPILATION_CACHE": "0", "PATH": os.pathsep.join(programs)}
    return measure("compiled", ["full", card, name, str(cards), *filter(None, [hlo])], env, [_COMPILER])


def estimated_row(card: str, name: str, cache: str, cards: int, hlo: str | None) -> dict[str, Any]:
    ours = our_estimate(card, name, cache, cards, hlo)
    theirs = (
        measure("pytorch_plan", ["full", name], {})["gb_moved"] if importlib.util.find_spec("torchvision") else None
    )
    return {"estimate": True, **ours, "pytorch_backbones_gb_moved": theirs}


def estimate_line(row: dict[str, Any]) -> str:
    theirs = row["pytorch_backbones_gb_moved"]
    against = (
        "PyTorch is not installed" if theirs is None else f"torch.compile plans {theirs:.0f} for the backbones alone"
    )
    return (
        f"estimates in {row['precision']}{', recomputing activations' * row['remat']}: {row['gib']:.1f} GiB, "
        f"{row['gb_moved']:.1f} GB moved ({against}), {row['kernels']} kernels, {row['roofline_ms']:.1f} ms at the "
        f"roofline. Compiling took {row['compile_cpu_seconds']:.0f} CPU seconds."
    )
