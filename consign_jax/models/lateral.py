"""Lateral connections (Chen et al., 2022), through which the backbones of video streams see one another."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float, Int

from consign_jax.ops.forms import forms
from consign_jax.ops.packing import clip_taps

_TAPS = 7


class Lateral(nn.Module):
    """Turns another stream's map into a term to add to this stream's, with a 7 x 3 x 3 convolution.

    The weights start at zero, so that streams which were trained alone start from their own results.
    """

    @nn.compact
    def __call__(
        self, other: Float[Array, "R T h w c"], own: Float[Array, "R T H W C"], slots: Int[Array, "R T"]
    ) -> Float[Array, "R T H W C"]:
        # The convolution runs at the smaller of the two sizes.
        smaller = map(min, other.shape[2:4], own.shape[2:4])
        taps = clip_taps(jax.image.resize(other, (*slots.shape, *smaller, other.shape[-1]), "linear"), slots, _TAPS)
        kernel = self.param("kernel", nn.initializers.zeros, (3, 3, taps.shape[-1], own.shape[-1]))
        return jax.image.resize(forms().spatial_conv(taps, kernel.astype(taps.dtype), 1), own.shape, "linear")
