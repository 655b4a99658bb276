"""Regressional Feature Extraction: the Conformer learns to denoise keypoint features (the paper's Eq. 1)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from consign_jax.config import ModelConfig
from consign_jax.models.conformer import Conformer
from consign_jax.models.front_ends import valid_features
from consign_jax.models.inputs import Inputs
from consign_jax.models.layers import dense
from consign_jax.models.norm import Standardize


class Denoised(NamedTuple):
    clean: Float[Array, "R T F"]
    noisy: Float[Array, "R T F"]
    predicted: Float[Array, "R T F"]
    valid: Bool[Array, "R T F"]

    def squared_error(self, estimate: Array) -> Array:
        """Returns the squared error of `estimate` against the clean features, summed over the valid ones."""
        return jnp.where(self.valid, (estimate - self.clean) ** 2, 0).sum()


class Denoiser(nn.Module):
    """Adds noise to standardised keypoint features, and predicts the clean features with a Conformer.

    The target is the standardised features themselves, because a learnt projection of them could shrink to zero.
    """

    config: ModelConfig = ModelConfig()
    noise: float = 0.2
    dtype: DTypeLike = jnp.float32
    target: str = "noise"

    @nn.compact
    def __call__(self, inputs: Inputs, *, train: bool) -> Denoised:
        features = inputs.arrays["keypoints"]
        valid = valid_features(features, inputs.slots)
        clean = Standardize(name="standardize")(features, valid, train=train)
        noisy = jnp.where(valid, clean + self.noise * jax.random.normal(self.make_rng("noise"), clean.shape), 0)
        x = dense(self.config.width, self.dtype, name="embed")(noisy)
        x = Conformer(self.config, self.dtype, name="conformer")(x, inputs.slots, train=train)
        # The paper predicts the pose. Predicting the noise spares a Conformer that is narrower than the features from
        # having to copy them.
        head = nn.Dense(clean.shape[-1], kernel_init=nn.initializers.zeros, name="correction")
        return Denoised(clean, noisy, head(x) if self.target == "pose" else noisy + self.noise * head(x), valid)
