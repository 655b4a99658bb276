"""ResNet-18 (He et al., 2016) without its classifier, applied to each frame of packed rows."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from consign_jax.models.layers import run_block
from consign_jax.models.norm import MaskedBatchNorm
from consign_jax.models.units import HALVING, pooled_relu
from consign_jax.ops.forms import forms
from consign_jax.ops.normalization import Normalized
from consign_jax.ops.packing import zero_padding

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class ConvNorm(nn.Module):
    features: int
    size: int
    stride: int = 1
    is_stem: bool = False  # The stem reads pixels, and a max-pool follows it.
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Array, mask: Bool[Array, "R T"], *, train: bool) -> Normalized:
        kernel = self.param("kernel", nn.initializers.he_uniform(), (self.size, self.size, x.shape[-1], self.features))
        norm = MaskedBatchNorm(self.features, self.momentum, 1e-5, name="norm")
        if self.is_stem:
            return norm.before_pool(
                lambda w: forms().pixel_conv(x, w.astype(x.dtype), self.stride), kernel, mask, train=train
            )
        if self.size > 1:
            return norm(forms().spatial_conv(x, kernel.astype(x.dtype), self.stride), mask, train=train)
        # The input is sliced first, because a strided 1x1 convolution's gradient would be mostly zeros.
        # The barrier is for XLA 0.10, which fails on a GPU if it fuses this slice into the product.
        kept = lax.optimization_barrier(lax.slice(x, (0,) * 5, x.shape, (1, 1, self.stride, self.stride, 1)))
        return norm(forms().pointwise_conv(kept, kernel[0, 0].astype(x.dtype)), mask, train=train)


class BasicBlock(nn.Module):
    features: int
    stride: int
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Array, mask: Bool[Array, "R T"], *, train: bool) -> Array:
        y = ConvNorm(self.features, 3, self.stride, momentum=self.momentum, name="first")(x, mask, train=train).relu()
        second = ConvNorm(self.features, 3, momentum=self.momentum, name="second")(y, mask, train=train)
        if self.stride > 1:
            shortcut = ConvNorm(self.features, 1, self.stride, momentum=self.momentum, name="shortcut")
            x = shortcut(x, mask, train=train).computed()
        return second.added_relu(x)


class ResNet18(nn.Module):
    """Returns 512-channel maps at 1/32 of the frames' size. The frames must be normalised as for ImageNet."""

    width: float = 1.0
    layers: int = 4  # Each layer fewer halves the output's channels and doubles its height and width.
    frozen_layers: int = 0  # This many first layers, and the stem with them, keep their batch norm statistics.
    remat: bool = False
    momentum: float = 0.9

    @nn.compact
    def __call__(self, x: Float[Array, "R T H W 3"], mask: Bool[Array, "R T"] | None = None, *, train: bool) -> Array:
        mask = jnp.ones(x.shape[:2], bool) if mask is None else mask
        features = 8 * max(1, round(8 * self.width))
        stem = ConvNorm(features, 7, 2, is_stem=True, momentum=self.momentum, name="stem")
        x = pooled_relu(stem(zero_padding(x, mask), mask, train=train and not self.frozen_layers), HALVING)
        for layer in range(1, self.layers + 1):
            for block in range(2):
                stride = 2 if layer > 1 and block == 0 else 1
                unit = BasicBlock(features << (layer - 1), stride, self.momentum, name=f"layer{layer}_{block}")
                x = run_block(unit, x, mask, train and layer > self.frozen_layers, self.remat)
        return x


def first_modules(layers: int) -> list[str]:
    """Returns the names of the modules in the first `layers` layers, with the stem unless `layers` is 0."""
    return ["stem"] * (layers > 0) + [f"layer{layer + 1}_{block}" for layer in range(layers) for block in range(2)]
