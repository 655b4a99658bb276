"""How work is spread over the devices, and in what precision."""

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jax.typing import DTypeLike


def _sharding(*axes: str) -> NamedSharding:
    mesh = jax.make_mesh((jax.device_count(),), ("rows",), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*axes))


def by_rows() -> NamedSharding:
    """Only rows are ever split. Left to split time, the compiler gets max-pool gradients wrong."""
    return _sharding("rows")


def replicated() -> NamedSharding:
    return _sharding()


def activation_dtype(precision: str = "auto") -> DTypeLike:
    if precision == "auto":
        precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jnp.dtype(precision)
