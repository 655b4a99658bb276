"""Normalisation whose statistics count real positions only."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from consign_jax.ops.normalization import Moments, Normalized, moments
from consign_jax.ops.packing import zero_padding


class MaskedBatchNorm(nn.Module):
    """Batch norm over `x[R, T, ..., C]` that leaves masked frames at zero. Those of maps must be finite."""

    channels: int
    momentum: float = 0.9
    epsilon: float = 1e-3

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.channels,))
        self.bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, (self.channels,))
        self.var = self.variable("batch_stats", "var", jnp.ones, (self.channels,))

    def __call__(self, x: Array, mask: Bool[Array, "R T"], *, train: bool) -> Normalized:
        x = x if x.ndim > 3 else zero_padding(x, mask)
        return Normalized(x, *self.factors(moments(x, mask) if train else None), mask)

    def before_pool(self, convolve: Callable[[Array], Array], kernel: Array, mask: Array, *, train: bool) -> Normalized:
        """Normalises `convolve(kernel)` with no negative gain, so that a max-pool can come before the norm.

        A negative scale's sign moves into the kernel, which changes no result.
        """
        signs = jnp.where(self.scale < 0, -1.0, 1.0)
        x = convolve(kernel * signs)
        seen = moments(x, mask, pooled=True) if train else None
        gain, shift = self.factors(seen and seen._replace(mean=seen.mean * signs))
        return Normalized(x, gain * signs, shift, mask)

    def factors(self, seen: Moments | None) -> tuple[Float[Array, "C"], Float[Array, "C"]]:
        """The gain and the shift: from a training batch's moments, which are also remembered, or else from memory."""
        mean, var = self.mean.value, self.var.value
        if seen is not None:
            mean, var = seen.mean, jnp.maximum(seen.mean_square - seen.mean**2, 0)
            if not self.is_initializing():
                rate = jnp.where(seen.positions > 1, 1 - self.momentum, 0)
                self.mean.value += rate * (mean - self.mean.value)
                self.var.value += rate * (var * seen.positions / jnp.maximum(seen.positions - 1, 1) - self.var.value)
        gain = self.scale * jax.lax.rsqrt(var + self.epsilon)
        # Or XLA would repeat this arithmetic in every large kernel, and no two of those would be compiled as one.
        return jax.lax.optimization_barrier((gain, self.bias - mean * gain))


class Standardize(nn.Module):
    """Scales each feature by the mean and deviation of all its values seen in training.

    Nothing here is learnt by gradient, so a loss on the output cannot shrink its own target.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "R T F"], valid: Bool[Array, "R T F"], *, train: bool) -> Array:
        count, mean, var = (
            self.variable("batch_stats", name, jnp.zeros, x.shape[-1:]) for name in ("count", "mean", "var")
        )
        if train and not self.is_initializing():
            new = valid.sum((0, 1), dtype=jnp.float32)
            total = jnp.maximum(count.value + new, 1)
            deviation = jnp.where(valid, x - mean.value, 0)
            move = deviation.sum((0, 1)) / total
            var.value = (count.value * var.value + (deviation**2).sum((0, 1))) / total - move**2
            mean.value += move
            count.value += new
        scaled = (x - mean.value) * jax.lax.rsqrt(jnp.maximum(var.value, 1e-5))
        # A feature that training never saw has no scale, and no trained weights either.
        return jnp.where(valid & (count.value > 0), jnp.clip(scaled, -10, 10), 0)
