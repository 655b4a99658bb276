"""The precision of activations on the device at hand, and the loss scale that float16 needs."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from consign_jax.types import Precision

# Weight gradients leave the tensor cores in float16 too, so gradients of about 10 must fit below 65,504.
_FIRST_LOSS_SCALE = 1024.0
# The scale doubles over this many finite steps, so about one step in as many overflows and is dropped.
_DOUBLING_STEPS = 1000


def native_precisions(device: Any = None) -> tuple[Precision, ...]:
    """Returns the precisions that the device supports without emulating them. The first is the best for training."""
    device = device or jax.devices()[0]
    if device.platform == "cpu":
        return ("float32",)
    if device.platform == "tpu":
        return ("bfloat16", "float32")
    # NVIDIA's cards have bfloat16 from generation 8. AMD's cards report a name instead of a number, and all have it.
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return (
        ("float16", "float32") if generation.isdigit() and int(generation) < 8 else ("bfloat16", "float16", "float32")
    )


def training_precision(setting: Literal["auto"] | Precision, device: Any = None) -> Precision:
    return native_precisions(device)[0] if setting == "auto" else setting


def training_dtype(setting: Literal["auto"] | Precision, device: Any = None) -> np.dtype:
    return jnp.dtype(training_precision(setting, device))


def inference_dtype(scored_in: Precision, device: Any = None) -> np.dtype:
    """Returns the precision that the model was scored in if the device supports it, and otherwise float32.

    Float32 holds every value of both half precisions, whereas neither of those holds all values of the other.
    """
    return jnp.dtype(scored_in if scored_in in native_precisions(device) else "float32")


def first_loss_scale(dtype: DTypeLike) -> np.float32 | None:
    """Returns the initial factor on the loss, which keeps small gradients from becoming zero.

    Only float16 needs one, so the result is None for any other dtype.
    """
    return np.float32(_FIRST_LOSS_SCALE) if dtype == jnp.float16 else None


def next_loss_scale(scale: Array, was_finite: Array) -> Array:
    return jnp.clip(scale * jnp.where(was_finite, 2 ** (1 / _DOUBLING_STEPS), 0.5), 2.0**-10, 2.0**24)
