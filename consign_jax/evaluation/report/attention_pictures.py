"""Draws a translator's attention."""

import math
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from consign_jax.evaluation.report.figures import svg
from consign_jax.inference.attention import AttentionTrace

_FRAMES_ACROSS = 6


def attention_pictures(attention: AttentionTrace) -> dict[str, str]:
    """Returns SVG pictures by name: those of `frames`, `self_attention` and `cross_attention` that the trace has."""
    tokens = [token.strip() or "·" for token in attention.tokens]
    written, read = [*tokens, "(end)"], ["(start)", *tokens]
    side, pictures = 1.2 + 0.14 * len(written), {}
    if attention.frames:
        rows = math.ceil(len(attention.frames) / _FRAMES_ACROSS)
        pictures["frames"] = svg(partial(_draw_frames, attention, rows), (1.7 * _FRAMES_ACROSS, 1.9 * rows))
    for name, columns in (("self_attention", read), ("cross_attention", attention.seconds)):
        if layers := getattr(attention, name):
            inches = (1 + max(2, side) * len(layers[0]), (0.4 + side) * len(layers))
            pictures[name] = svg(partial(_draw_heads, layers, written, columns), inches)
    return pictures


def _draw_frames(attention: AttentionTrace, rows: int, figure: Figure) -> None:
    for index, ((time, frame), weights) in enumerate(zip(attention.frames.items(), attention.maps, strict=True)):
        axes, extent = figure.add_subplot(rows, _FRAMES_ACROSS, index + 1), (0, frame.shape[1], 0, frame.shape[0])
        axes.imshow(frame, extent=extent)
        axes.imshow(weights, extent=extent, cmap="inferno", alpha=0.5, vmin=0, interpolation="bilinear")
        axes.set_title(f"{time:.1f} s")
        axes.set_axis_off()


def _draw_heads(layers: list[np.ndarray], written: list[str], columns: list[str] | float, figure: Figure) -> None:
    """Draws the attention of each head in each layer.

    `columns` is the list of tokens that were read for self-attention, or the clip's length in seconds for
    cross-attention.
    """
    grid = figure.subplots(len(layers), len(layers[0]), squeeze=False, sharey=True)
    for (layer, head), axes in np.ndenumerate(grid):
        span = (-0.5, len(columns) - 0.5) if isinstance(columns, list) else (0, columns)
        axes.imshow(layers[layer][head], extent=(*span, len(written) - 0.5, -0.5), aspect="auto", vmin=0, cmap="Blues")
        axes.set_title(f"layer {layer + 1}, head {head + 1}")
        axes.set_yticks(range(len(written)), written)
        if isinstance(columns, list):
            axes.set_xticks(range(len(columns)), columns, rotation=90)
        else:
            axes.set_xlabel("seconds")
