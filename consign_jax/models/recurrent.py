"""The encoder of the recurrent baseline."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

SHARED_WEIGHTS: dict[str, Any] = {"variable_broadcast": "params", "split_rngs": {"params": False}}


class BidirectionalGRU(nn.Module):
    """Runs a GRU each way along a packed row. Both start from a zero state in every clip."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "R T D"], slots: Int[Array, "R T"]) -> Array:
        def step(cell: nn.GRUCell, state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            frame, same_clip = inputs
            return cell(jnp.where(same_clip[:, None], state, 0), frame)

        halves, start = [], jnp.zeros((len(x), x.shape[-1] // 2), self.dtype)
        for name, direction in (("forward", 1), ("backward", -1)):
            scan = nn.scan(step, in_axes=1, out_axes=1, reverse=direction < 0, **SHARED_WEIGHTS)
            cell = nn.GRUCell(start.shape[-1], dtype=self.dtype, name=name)
            halves.append(scan(cell, start, (x, slots == jnp.roll(slots, direction, 1)))[1])
        return jnp.concatenate(halves, -1)
