"""The spatio-temporal Transformer's encoder layer, which works within each frame's feature map."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from consign_jax.models.attention import attend
from consign_jax.models.layers import dense
from consign_jax.models.norm import MaskedBatchNorm
from consign_jax.models.resnet import ConvNorm
from consign_jax.ops.convolution import depthwise_spatial_conv
from consign_jax.ops.normalization import Normalized


def positions_2d(height: int, width: int, channels: int) -> Float[np.ndarray, "H W C"]:
    """Returns a position encoding for each pixel of a map.

    The first half of the channels encodes x and the second half y, each as alternating sines and cosines.
    """
    rates = 10_000.0 ** (-4 * np.arange(channels // 4) / channels)
    y, x = np.indices((height, width))
    angles = np.stack([x, y], -1)[..., None] * rates
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(height, width, channels).astype(np.float32)


class Attention2D(nn.Module):
    """Lets every pixel of a map attend to all pixels of that map (SAGAN: Zhang et al., 2019).

    The result is F + gamma * O, where F is the input, O is the attention's output and gamma is a learnt scalar.
    """

    heads: int = 1
    concatenate: bool = False  # If true, O is first joined to F and convolved, as in the paper's section 3.2.

    @nn.compact
    def __call__(self, x: Float[Array, "R T H W C"]) -> Array:
        channels = x.shape[-1]
        pixels = x.reshape(*x.shape[:2], -1, channels)
        key_width = self.heads * max(1, channels // (8 * self.heads))
        queries, keys, values = (
            dense(width, x.dtype, use_bias=False, name=name)(pixels)
            for name, width in (("query", key_width), ("key", key_width), ("value", channels))
        )
        output, weights = attend(queries, keys, values, self.heads)
        self.sow("intermediates", "weights", weights.reshape(*weights.shape[:-1], *x.shape[2:4]))
        if self.concatenate:
            output = dense(channels, x.dtype, name="merge")(jnp.concatenate([output, pixels], -1))
        gamma = self.param("gamma", nn.initializers.zeros, ())
        return x + gamma.astype(x.dtype) * output.reshape(x.shape)


class FeedForward2D(nn.Module):
    """Applies two 3x3 convolutions with batch norm, and adds the input to the result."""

    depthwise: bool = False  # If true, each convolution is split into a depthwise 3x3 and a pointwise one.
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Float[Array, "R T H W C"], mask: Bool[Array, "R T"], *, train: bool) -> Array:
        channels = x.shape[-1]

        def convolve(y: Array, name: str) -> Normalized:
            if not self.depthwise:
                return ConvNorm(channels, 3, momentum=self.momentum, name=name)(y, mask, train=train)
            kernel = self.param(f"{name}_depthwise", nn.initializers.he_uniform(), (3, 3, 1, channels))
            y = depthwise_spatial_conv(y, kernel[:, :, 0].astype(y.dtype))
            y = dense(channels, y.dtype, use_bias=False, name=f"{name}_pointwise")(y)
            return MaskedBatchNorm(channels, self.momentum, 1e-5, name=f"{name}_norm")(y, mask, train=train)

        return x + convolve(convolve(x, "first").relu(), "second").computed()
