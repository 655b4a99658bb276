"""Convolutions over packed rows, in the forms that suit an accelerator."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from consign_jax.ops.heatmaps import Heatmaps

# Tensor cores read channels in groups of this many.
CHANNEL_GROUP = 8
LAYOUT = ("NHWC", "HWIO", "NHWC")


def spatial_conv(x: Float[Array, "R T H W C"], kernel: Float[Array, "k k C O"], stride: int = 1) -> Array:
    """Applies a (1, k, k) convolution, as one 2D convolution over all frames."""
    y = _conv_2d(x.reshape(-1, *x.shape[2:]), kernel, (stride, stride))
    return y.reshape(*x.shape[:2], *y.shape[1:])


def pixel_conv(
    x: Float[Array, "R T H W C"],
    kernel: Float[Array, "k k C O"],
    stride: int,
    masked_bias: tuple[Bool[Array, "R T"], Float[Array, "O"]] | None = None,
) -> Array:
    """Computes a strided `spatial_conv` of an input that has few channels.

    Each square of `stride` by `stride` pixels becomes one pixel with more channels, which fills the tensor cores.

    `masked_bias` is a mask and a bias to add in the frames that it marks. The mask becomes one more input channel, and
    the bias becomes that channel's weight.
    """
    size = len(kernel)
    taps = -(-size // stride)
    sides = [stride * (-(-length // stride) + taps - 1) for length in x.shape[2:4]]
    edges = [(size // 2, side - size // 2 - length) for side, length in zip(sides, x.shape[2:4], strict=True)]
    x = _squares_as_channels(jnp.pad(x, [(0, 0), (0, 0), *edges, (0, 0)]), stride)
    kernel = jnp.pad(jnp.moveaxis(kernel, -1, 0), [(0, 0), *[(0, taps * stride - size)] * 2, (0, 0)])
    kernel = jnp.moveaxis(_squares_as_channels(kernel, stride), 0, -1)
    if masked_bias is not None:
        mask, bias = masked_bias
        x = jnp.where(jnp.arange(x.shape[-1]) == x.shape[-1] - 1, mask[..., None, None, None].astype(x.dtype), x)
        kernel += jnp.pad(bias.astype(x.dtype)[None, None, None], [(taps - 1, 0)] * 2 + [(x.shape[-1] - 1, 0), (0, 0)])
    y = lax.conv_general_dilated(x.reshape(-1, *x.shape[2:]), kernel, (1, 1), "VALID", dimension_numbers=LAYOUT)
    return y.reshape(*x.shape[:2], *y.shape[1:])


def temporal_conv(x: Float[Array, "R T H W C"], kernel: Float[Array, "k C O"], stride: int = 1) -> Array:
    """Applies a (k, 1, 1) convolution, padded with zeros."""
    y = _conv_2d(x.reshape(*x.shape[:2], -1, x.shape[-1]), kernel[:, None], (stride, 1))
    return y.reshape(*y.shape[:2], *x.shape[2:-1], -1)


def pointwise_conv(x: Float[Array, "R T ... C"], kernel: Float[Array, "C O"]) -> Array:
    return x @ kernel


def heatmap_conv(maps: Heatmaps, kernel: Float[Array, "k k C O"], stride: int) -> Array:
    """Draws the heatmaps and convolves them.

    They are drawn with whole groups of channels, because cuDNN would otherwise copy them to pad them.
    """
    spare = (0, -kernel.shape[2] % CHANNEL_GROUP)
    padded = Heatmaps(*(jnp.pad(profile, [(0, 0), (0, 0), (0, 0), spare]) for profile in maps))
    return spatial_conv(padded.draw(), jnp.pad(kernel, [(0, 0), (0, 0), spare, (0, 0)]), stride)


def depthwise_spatial_conv(x: Float[Array, "R T H W C"], kernel: Float[Array, "k k C"]) -> Array:
    size, (height, width) = len(kernel), x.shape[2:4]
    padded = jnp.pad(x, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    products = [padded[:, :, i : i + height, j : j + width] * kernel[i, j] for i in range(size) for j in range(size)]
    return sum(products[1:], products[0])


def _conv_2d(x: Array, kernel: Array, strides: tuple[int, int]) -> Array:
    margins = [(size // 2, size // 2) for size in kernel.shape[:2]]
    return lax.conv_general_dilated(x, kernel, strides, margins, dimension_numbers=LAYOUT)


def _squares_as_channels(x: Float[Array, "... H W C"], side: int) -> Array:
    """Turns each square of `side` by `side` pixels into the channels of one pixel.

    At least one channel of zeros is appended, and as many as it takes to complete a group.
    """
    *batch, height, width, channels = x.shape
    squares = x.reshape(*batch, height // side, side, width // side, side, channels).swapaxes(-4, -3)
    used = side * side * channels
    flat = squares.reshape(*batch, height // side, width // side, used)
    return jnp.pad(flat, [(0, 0)] * (x.ndim - 1) + [(0, CHANNEL_GROUP - used % CHANNEL_GROUP)])
