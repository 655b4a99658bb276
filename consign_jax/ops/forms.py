"""Chooses the form of each heavy operation to trace: a CPU's or an accelerator's. Both are correct on any device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from consign_jax.ops import convolution, cpu


class Forms(NamedTuple):
    spatial_conv: Callable[..., Array]
    pixel_conv: Callable[..., Array]
    temporal_conv: Callable[..., Array]
    pointwise_conv: Callable[..., Array]
    heatmap_conv: Callable[..., Array]
    folds_first_norm: bool  # whether the first batch norm is folded into `pixel_conv`, which then takes a bias


_ACCELERATOR = Forms(
    convolution.spatial_conv,
    convolution.pixel_conv,
    convolution.temporal_conv,
    convolution.pointwise_conv,
    convolution.heatmap_conv,
    folds_first_norm=True,
)
_CPU = Forms(
    cpu.spatial_conv, cpu.spatial_conv, cpu.temporal_conv, cpu.pointwise_conv, cpu.heatmap_conv, folds_first_norm=False
)
_platform = jax.make_user_context(None)


def forms() -> Forms:
    return _CPU if (_platform.value or jax.default_backend()) == "cpu" else _ACCELERATOR


def forms_for(platform: str) -> AbstractContextManager[None]:
    """Opens a context in which `forms` returns the forms of `platform` instead of the default backend's."""
    return _platform(platform)


def with_forms_of_any_platform(function: Callable[[Any], Any], argument: Any) -> Any:
    """Returns `function(argument)`, traced in both forms, for a program that is exported and may run anywhere."""

    def traced_for(platform: str) -> Callable[[Any], Any]:
        def run(argument: Any) -> Any:
            with forms_for(platform):
                return function(argument)

        return run

    return jax.lax.platform_dependent(argument, cpu=traced_for("cpu"), default=traced_for("gpu"))
