"""Renders figures as SVG. Labels stay text, so that the viewer's own fonts can draw any writing system."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from consign_jax.text.markup import xml_safe

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "consign",
    # A dollar sign in a label must not start a formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def svg(draw: Callable[[Figure], None], inches: tuple[float, float]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, text = Figure(figsize=inches, layout="constrained"), io.StringIO()
        draw(figure)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return xml_safe(text.getvalue())
