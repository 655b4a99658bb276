"""Measures how far several predictions for the same steps are from agreeing."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def divergence_from_mean(logits: Float[Array, "N ... R S V"], in_clip: Bool[Array, "R S"]) -> Float[Array, ""]:
    """Returns the KL divergence of N predictions from the mean of their probabilities, summed over them and the steps.

    The mean is a fixed target, and gets no gradient.
    """
    log_probs = jax.nn.log_softmax(jnp.where(in_clip[..., None], logits, 0).astype(jnp.float32))
    target = jax.lax.stop_gradient(jax.nn.logsumexp(log_probs, 0) - jnp.log(len(logits)))
    return (jnp.exp(target) * (target - log_probs)).sum()
