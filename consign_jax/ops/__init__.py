"""Pure JAX functions that the models are made of."""
