"""S3D blocks 1 to 4 (Xie et al., 2018) over packed rows."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from consign_jax.models.layers import run_block
from consign_jax.models.units import HALVING, ConvUnit, pooled_relu
from consign_jax.ops.forms import forms
from consign_jax.ops.heatmaps import Heatmaps
from consign_jax.ops.normalization import Normalized
from consign_jax.ops.packing import zero_padding
from consign_jax.ops.pooling import Window, first_maximum, max_pool

# The pixel statistics of Kinetics-400.
KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_STD = (0.22803, 0.22145, 0.216989)
BLOCKS = (1, 2, 3, 4)
# The name of the first block.
STEM = "block1"
# Each tuple has the six widths of a Mixed block: one for the pointwise branch, two for each of the two branches that
# are a pointwise and then a separable unit, and one for the pointwise unit after the pool.
_BLOCK3 = ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64))
_BLOCK4 = (
    (192, 96, 208, 16, 48, 64),
    (160, 112, 224, 24, 64, 64),
    (128, 128, 256, 24, 64, 64),
    (112, 144, 288, 32, 64, 64),
    (256, 160, 320, 32, 128, 128),
)
_HALVING_TIME = Window((3, 1, 1), (2, 1, 1))


class Separable(nn.Module):
    """Applies a (1, k, k) unit and then a (k, 1, 1) unit. The caller adds the last ReLU."""

    features: int
    size: int = 3
    stride: int = 1
    momentum: float = 0.9
    reads_pixels: bool = False  # whether it is a network's first block
    pooled: bool = False  # as in ConvUnit

    @nn.compact
    def __call__(self, x: Array | Heatmaps, mask: Bool[Array, "R T"], *, train: bool) -> Normalized:
        space = ConvUnit(self.features, "space", self.size, self.stride, self.momentum, name="space")
        time = ConvUnit(self.features, "time", self.size, self.stride, self.momentum, self.pooled, name="time")
        if self.reads_pixels and forms().folds_first_norm and not isinstance(x, Heatmaps):
            return time(space.folded(x, mask, train=train), mask, train=train)
        return time(space(x, mask, train=train).relu(), mask, train=train)


class Mixed(nn.Module):
    """The Inception block. It returns its four branches, and the caller adds their last ReLUs.

    Three of the branches start with a pointwise unit, and those three are computed as one wide unit.
    """

    widths: tuple[int, ...]
    momentum: float = 0.9
    pooled: bool = False  # as in ConvUnit

    @nn.compact
    def __call__(self, x: Array, mask: Bool[Array, "R T"], *, train: bool) -> list[Normalized]:
        plain, reduced1, wide1, reduced2, wide2, after_pool = self.widths
        # The barrier makes XLA store `x` and its gradient once, instead of recomputing both for each branch.
        x = lax.optimization_barrier(x)
        shared: dict[str, Any] = {"momentum": self.momentum, "pooled": self.pooled}
        entry = ConvUnit(plain + reduced1 + reduced2, **shared, name="entry")(x, mask, train=train)
        branch0, branch1, branch2 = entry.split([plain, plain + reduced1])
        branch3 = max_pool(x, Window((3, 3, 3), (1, 1, 1), rectified=True))
        return [
            branch0,
            Separable(wide1, **shared, name="branch1")(branch1.relu(), mask, train=train),
            Separable(wide2, **shared, name="branch2")(branch2.relu(), mask, train=train),
            ConvUnit(after_pool, **shared, name="branch3")(branch3, mask, train=train),
        ]


def _joined(branches: Sequence[Normalized], halved: bool = False) -> Array:
    maps = [branch.relu() for branch in branches]
    return jnp.concatenate([first_maximum((x[:, ::2], x[:, 1::2])) if halved else x for x in maps], -1)


class S3D(nn.Module):
    """Returns the maps of blocks 2, 3 and 4, which have T/2, T/2 and T/4 frames and the input's dtype.

    Clips must start and end on multiples of 4 frames, with at least 4 masked frames between them. Masked
    frames are zero after every layer, so each clip sees the zero padding that it would see alone.
    """

    width: float = 1.0
    depth: tuple[int, int] = (2, 5)  # how many Mixed blocks to keep in blocks 3 and 4, counted from the end of each
    momentum: float = 0.9
    frozen_stem: bool = False  # If true, block 1 keeps its batch norm statistics.
    remat: bool = False
    # If true, all three maps have T/4 frames. The first two then hold the maximum of each pair of frames.
    one_rate: bool = False

    def __call__(
        self, x: Float[Array, "R T H W C"] | Heatmaps, mask: Bool[Array, "R T"] | None = None, *, train: bool
    ) -> tuple[Array, ...]:
        if mask is None:
            mask = jnp.ones((x.vertical if isinstance(x, Heatmaps) else x).shape[:2], bool)
        maps: list[Array] = []
        for number in BLOCKS:
            x, found = self.block(number, x, mask, train=train)
            maps += found
        return tuple(maps)

    @nn.compact
    def block(self, number: int, x: Any, mask: Bool[Array, "R T"], *, train: bool) -> tuple[Array, list[Array]]:
        """Runs one block, and returns the next block's input and a list with this block's map, if it has one.

        `mask` is always that of the first block's frames. No value of `x` may be negative, except in the first block.
        """
        if number == 1:
            x = Heatmaps(*(zero_padding(p, mask) for p in x)) if isinstance(x, Heatmaps) else zero_padding(x, mask)
            stem = Separable(self._scaled(64), 7, 2, self.momentum, reads_pixels=True, pooled=True, name=STEM)
            return pooled_relu(run_block(stem, x, mask, train and not self.frozen_stem, self.remat), HALVING), []
        mask = mask[:, ::2]
        if number == 2:
            x = ConvUnit(self._scaled(64), momentum=self.momentum, name="block2_entry")(x, mask, train=train).relu()
            separable = Separable(self._scaled(192), momentum=self.momentum, pooled=True, name="block2")
            block2 = run_block(separable, x, mask, train, self.remat)
            return pooled_relu(block2, HALVING), [_joined([block2], self.one_rate)]
        if number == 3:
            block3 = self._mixed("block3", _BLOCK3[-self.depth[0] :], x, mask, train)
            pooled = jnp.concatenate([pooled_relu(branch, HALVING, _HALVING_TIME) for branch in block3], -1)
            return pooled, [_joined(block3, self.one_rate)]
        last = _joined(self._mixed("block4", _BLOCK4[-self.depth[1] :], x, mask[:, ::2], train))
        return last, [last]

    @nn.nowrap
    def _mixed(
        self, name: str, blocks: tuple[tuple[int, ...], ...], x: Array, mask: Array, train: bool
    ) -> list[Normalized]:
        branches: list[Normalized] = []
        for index, widths in enumerate(blocks):
            is_pooled = name == "block3" and index == len(blocks) - 1
            block = Mixed(tuple(map(self._scaled, widths)), self.momentum, is_pooled, name=f"{name}_{index}")
            branches = run_block(block, _joined(branches) if branches else x, mask, train, self.remat)
        return branches

    @nn.nowrap
    def _scaled(self, channels: int) -> int:
        return max(4, 4 * round(channels * self.width / 4))
