"""The convolution and batch norm that S3D and the pyramid are built from."""

from typing import Literal

import flax.linen as nn
from jaxtyping import Array, Bool

from consign_jax.models.norm import MaskedBatchNorm
from consign_jax.ops.forms import forms
from consign_jax.ops.heatmaps import Heatmaps
from consign_jax.ops.normalization import Normalized, relu
from consign_jax.ops.patch_moments import output_moments
from consign_jax.ops.pooling import Window, max_pool

HALVING = Window((1, 3, 3), (1, 2, 2))


class ConvUnit(nn.Module):
    """Applies a convolution and batch norm. The caller adds the ReLU. `mask` marks the input's real frames."""

    features: int
    over: Literal["channels", "space", "time"] = "channels"
    size: int = 3
    stride: int = 1
    momentum: float = 0.9
    pooled: bool = False  # whether `pooled_relu` takes the result, or a part of it

    def __call__(self, x: Array | Heatmaps, mask: Bool[Array, "R T"], *, train: bool) -> Normalized:
        like = x.vertical if isinstance(x, Heatmaps) else x
        kernel, norm = self._parts(like.shape[-1])

        def convolve(kernel: Array) -> Array:
            kernel = kernel.astype(like.dtype)
            if isinstance(x, Heatmaps):
                return forms().heatmap_conv(x, kernel, self.stride)
            if self.over == "channels":
                return forms().pointwise_conv(x, kernel)
            return (forms().spatial_conv if self.over == "space" else forms().temporal_conv)(x, kernel, self.stride)

        mask = mask[:, :: self.stride] if self.over == "time" else mask
        if self.pooled:
            return norm.before_pool(convolve, kernel, mask, train=train)
        return norm(convolve(kernel), mask, train=train)

    def folded(self, pixels: Array, mask: Bool[Array, "R T"], *, train: bool) -> Array:
        """Computes the unit and its ReLU with the batch norm folded into the convolution's weights.

        This is for a network's first layer. Masked frames must be zero.
        """
        kernel, norm = self._parts(pixels.shape[-1])
        gain, shift = norm.factors(output_moments(pixels, mask, kernel, self.stride) if train else None)
        return relu(forms().pixel_conv(pixels, (kernel * gain).astype(pixels.dtype), self.stride, (mask, shift)))

    @nn.compact
    def _parts(self, channels: int) -> tuple[Array, MaskedBatchNorm]:
        window = {"channels": (), "space": (self.size, self.size), "time": (self.size,)}[self.over]
        kernel = self.param("kernel", nn.initializers.lecun_uniform(), (*window, channels, self.features))
        return kernel, MaskedBatchNorm(self.features, self.momentum, name="norm")


def pooled_relu(x: Normalized, *windows: Window) -> Array:
    """Returns `x.relu()`, max-pooled with each of `windows` in turn. No gain of `x` may be negative.

    The pooling is done first, which leaves fewer values to normalise.
    """
    for window in windows:
        pooled = max_pool(x.values, window, x.mask if window.size[0] > 1 else None)
        x = x._replace(values=pooled, mask=x.mask[:, :: window.stride[0]])
    return x.relu()
