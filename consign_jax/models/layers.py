"""Small layers that several models share."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from consign_jax.ops.packing import clip_taps


def dense(features: int, dtype: DTypeLike, **options: Any) -> nn.Dense:
    # Flax's default, a truncated normal, takes far longer to compile than a uniform of the same variance.
    return nn.Dense(features, dtype=dtype, kernel_init=nn.initializers.lecun_uniform(), **options)


def run_block(block: nn.Module, x: Any, mask: Array, train: bool, remat: bool) -> Any:
    """Calls the block. With `remat`, the backward pass recomputes the block's activations instead of storing them."""

    def run(block: Any, x: Any, mask: Array) -> Any:
        return block(x, mask, train=train)

    return (nn.remat(run) if remat and train else run)(block, x, mask)


class CosineClassifier(nn.Module):
    """Scores each class by the cosine between its weights and the input, so that no class can win by size alone."""

    classes: int
    scale: float = 16.0

    @nn.compact
    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... classes"]:
        def unit(vectors: Array, axis: int) -> Array:
            return vectors * jax.lax.rsqrt((vectors**2).sum(axis, keepdims=True) + 1e-4)

        kernel = self.param("kernel", nn.initializers.lecun_uniform(), (x.shape[-1], self.classes))
        return self.scale * unit(x.astype(jnp.float32), -1) @ unit(kernel, 0)


class ClipConv(nn.Module):
    """A temporal convolution that stops at each clip's ends."""

    features: int
    size: int
    stride: int = 1
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Float[Array, "R T D"], slots: Int[Array, "R T"]) -> Array:
        flat = clip_taps(x, slots, self.size, self.stride)
        return dense(self.features, self.dtype, use_bias=self.use_bias, name="taps")(flat)
