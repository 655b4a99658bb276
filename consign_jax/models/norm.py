"""Normalisation layers that leave padding and missing values out of their statistics."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from consign_jax.ops.normalization import Moments, Normalized, moments
from consign_jax.ops.packing import zero_padding


class MaskedBatchNorm(nn.Module):
    """Applies batch norm to `x[R, T, ..., C]`, and gives zero in masked frames.

    If `x` holds maps, which means that it has more than three axes, its masked frames must be finite.
    """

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

        Where the scale is negative, its sign is moved into the kernel. This does not change the result.
        """
        signs = jnp.where(self.scale < 0, -1.0, 1.0)
        x = convolve(kernel * signs)
        seen = moments(x, mask, pooled=True) if train else None
        gain, shift = self.factors(seen and seen._replace(mean=seen.mean * signs))
        return Normalized(x, gain * signs, shift, mask)

    def factors(self, seen: Moments | None) -> tuple[Float[Array, "C"], Float[Array, "C"]]:
        """Returns the gain and the shift that normalise each channel.

        In training they come from the batch's moments, `seen`, which also update the running statistics. If `seen` is
        None, they come from the running statistics.
        """
        mean, var = self.mean.value, self.var.value
        if seen is not None:
            mean, var = seen.mean, jnp.maximum(seen.mean_square - seen.mean**2, 0)
            if not self.is_initializing():
                rate = jnp.where(seen.positions > 1, 1 - self.momentum, 0)
                self.mean.value += rate * (mean - self.mean.value)
                self.var.value += rate * (var * seen.positions / jnp.maximum(seen.positions - 1, 1) - self.var.value)
        gain = self.scale * jax.lax.rsqrt(var + self.epsilon)
        # Without the barrier, XLA would repeat this arithmetic in every large kernel, and could not compile any two of
        # those kernels as one.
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
