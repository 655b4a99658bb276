"""Joins many small arrays into a few long vectors.

The optimiser then runs as a few kernels in all, instead of several kernels for each weight.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from flax.traverse_util import flatten_dict, unflatten_dict

from consign_jax.types import AnyArray, Variables

Path = tuple[str, ...]
# A function that maps a parameter's path to the factor on its learning rate.
Rate = Callable[[Path], float]
# XLA would need two passes to concatenate more than 128 arrays.
_ARRAYS_IN_A_VECTOR = 128


class _Group(NamedTuple):
    rate: float
    paths: tuple[Path, ...]
    shapes: tuple[tuple[int, ...], ...]
    outputs_first: bool


@struct.dataclass
class Flat:
    """A nested dict of arrays, stored as a few vectors.

    The arrays in one vector share a factor on the learning rate. NumPy arrays stay on the host.
    """

    vectors: tuple[AnyArray, ...]
    groups: tuple[_Group, ...] = struct.field(pytree_node=False)

    @classmethod
    def of(cls, tree: Variables, rate: Rate = lambda path: 1.0, outputs_first: bool = False) -> "Flat":
        """Joins the arrays of `tree` into vectors.

        With `outputs_first`, a convolution's kernel is stored with its output channels first. That is the layout in
        which cuDNN reads the kernel and writes its gradient.
        """
        by_rate: dict[float, dict[Path, AnyArray]] = {}
        for path, x in sorted(flatten_dict(tree).items()):
            by_rate.setdefault(rate(path), {})[path] = x
        groups, vectors = [], []
        for factor, arrays in by_rate.items():
            for first in range(0, len(arrays), _ARRAYS_IN_A_VECTOR):
                paths, part = zip(*list(arrays.items())[first : first + _ARRAYS_IN_A_VECTOR], strict=True)
                groups.append(_Group(factor, paths, tuple(x.shape for x in part), outputs_first))
                vectors.append(_library(part).concatenate([_in_stored_order(x, outputs_first).ravel() for x in part]))
        return cls(tuple(vectors), tuple(groups))

    def tree(self) -> Variables:
        arrays: dict[Path, AnyArray] = {}
        for vector, group in zip(self.vectors, self.groups, strict=True):
            parts = _library(vector).split(
                vector, np.cumsum([math.prod(shape) for shape in group.shapes[:-1]], dtype=int)
            )
            arrays |= {
                path: _from_stored_order(x, shape, group.outputs_first)
                for path, shape, x in zip(group.paths, group.shapes, parts, strict=True)
            }
        return unflatten_dict(arrays)

    def by_rate(self, change: Callable[[AnyArray, float], AnyArray]) -> "Flat":
        return Flat(
            tuple(change(x, group.rate) for x, group in zip(self.vectors, self.groups, strict=True)), self.groups
        )


def _in_stored_order(x: AnyArray, outputs_first: bool) -> AnyArray:
    return x.transpose(x.ndim - 1, *range(x.ndim - 1)) if outputs_first and x.ndim > 2 else x


def _from_stored_order(x: AnyArray, shape: tuple[int, ...], outputs_first: bool) -> AnyArray:
    if outputs_first and len(shape) > 2:
        return x.reshape(shape[-1], *shape[:-1]).transpose(*range(1, len(shape)), 0)
    return x.reshape(shape)


def _library(arrays: Any) -> Any:
    return np if all(isinstance(x, np.ndarray) for x in jax.tree.leaves(arrays)) else jnp
