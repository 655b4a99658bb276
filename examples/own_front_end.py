"""A config that brings its own stream, and trains it on the synthetic corpus in about a minute.

consign --config examples/own_front_end.py
consign transcribe runs/own_front_end clip.npy --parts examples/own_front_end.py
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

import consign_jax


@consign_jax.register_stream("gated")
class GatedFrontEnd(consign_jax.FrontEnd):
    """Embeds each frame's keypoint features through a gate, and takes a step for every four frames."""

    reads = "keypoints"
    # A field is an option: --config.model.options.gated.hidden=64
    hidden: int = 32

    @nn.compact
    def __call__(self, x: Array, slots: Array, *, train: bool) -> Array:
        # A point that was not found is NaN.
        x = nn.LayerNorm()(jnp.nan_to_num(x))
        x = nn.glu(nn.Dense(2 * self.hidden, dtype=self.dtype)(x))
        # Clips share a row. ClipConv reads `slots`, so that no clip sees its neighbour.
        return consign_jax.ClipConv(self.width, size=7, stride=4, dtype=self.dtype)(x, slots)


def get_config() -> ConfigDict:
    config = consign_jax.load_config("demo")
    config.name = "own_front_end"
    config.model.streams = ("gated",)
    config.model.options = {"gated": {"hidden": 64}}
    config.stages.pretrain.epochs = 0
    config.stages.stream.update(epochs=10, learning_rate=4e-3, validate_every=5)
    return config
